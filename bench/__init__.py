"""Benchmarks outboxd against the fastest Python alternative that we found. docs/performance.md has the method."""
