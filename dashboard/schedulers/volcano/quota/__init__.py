"""What each queue has, holds and could get."""
