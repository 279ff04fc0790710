"""Reports who used what, who waited, and how workloads ended, over a period."""
