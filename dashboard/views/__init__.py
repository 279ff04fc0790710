"""This package has the pages, their forms and their chart data."""
