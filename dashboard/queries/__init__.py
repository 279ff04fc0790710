"""This package holds the reads that the pages and the API share."""
