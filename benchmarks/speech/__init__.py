"""Benchmarks of transcripts."""
