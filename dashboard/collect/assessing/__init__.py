"""Works out what follows from the stored rows: stats, causes, findings and actions' outcomes."""
