"""Indexing and searching a set of files."""
