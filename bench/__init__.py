"""Benchmarks that measure Penstock beside its rivals. Run them with scripts/bench."""
