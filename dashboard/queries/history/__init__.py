"""Past moments, series and changes."""
