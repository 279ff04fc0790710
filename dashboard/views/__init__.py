"""Pages, forms and chart data."""
