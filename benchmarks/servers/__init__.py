"""How to start real servers on loopback. The tests start theirs in the same way."""
