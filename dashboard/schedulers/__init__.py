"""Whatever differs between schedulers, behind one protocol. No code above asks which it has."""
