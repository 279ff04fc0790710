"""This package changes who may do what, and writes each change to the audit trail of access."""
