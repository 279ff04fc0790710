"""This package has sign-in, the account page, and the pages on which admins manage access."""
