"""This package serves the charts: their data, their Plotly figures, and Plotly's script."""
