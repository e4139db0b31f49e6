"""Real programs for tests and benchmarks, started on free loopback ports and stopped by process id."""
