"""Models by their names, from a hub on loopback."""
