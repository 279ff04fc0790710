"""Every read that pages and API share."""
