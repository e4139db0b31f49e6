"""The soak: mixed traffic on two servers, through faults. scripts/soak runs it."""
