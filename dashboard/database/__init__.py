"""Has what applies to every use of the database: its clock, the guard on writes, and timeouts."""
