"""One file for each command that does work. Only these wire the other parts together."""
