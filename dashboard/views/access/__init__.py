"""The pages on which admins manage grants, users and groups, and everyone their own account."""
