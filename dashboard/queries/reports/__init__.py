"""Who used what, who waited, and how work ended, over a period."""
