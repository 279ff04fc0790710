"""Charts: the data that a page fetches, what is drawn from it, and Plotly itself."""
