"""`queuedeck lint`: the rules, on files. It must load neither Django nor a client."""
