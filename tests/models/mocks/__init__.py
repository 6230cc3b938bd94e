"""Local servers that speak each wire format, and refuse what the real ones refuse."""
