"""Changes to who may do what, each with its row in the audit trail of access."""
