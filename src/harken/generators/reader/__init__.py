"""Answering questions from a transcript or from on-screen text."""

from harken.generators.reader.transcript_reader import MIN_RELEVANCE, TranscriptReader

__all__ = ["MIN_RELEVANCE", "TranscriptReader"]
