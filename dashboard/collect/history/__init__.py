"""What is kept of the past, and how it is folded and forgotten."""
