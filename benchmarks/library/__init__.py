"""Benchmarks of the search index."""
