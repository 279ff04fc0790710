"""`queuedeck lint` runs the rules on files. It must load neither Django nor an API client."""
