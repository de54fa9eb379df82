"""Benchmarks. `make bench` runs them all; docs/speed.md has the method."""
