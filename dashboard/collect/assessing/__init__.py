"""What follows from the stored rows: figures, causes, findings and the outcomes of actions."""
