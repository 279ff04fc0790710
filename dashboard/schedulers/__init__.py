"""Keeps all that differs between schedulers behind one protocol, which the layers above use."""
