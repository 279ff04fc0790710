"""The pages of an action: its form, its preview, and its audit trail."""
