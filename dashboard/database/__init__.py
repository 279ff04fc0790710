"""What holds for every use of the database: its clock, its migrations, and its silence."""
