#!/usr/bin/env python
"""The `queuedeck` command, from a checkout."""

from dashboard.management.main import main

if __name__ == "__main__":
    main()
