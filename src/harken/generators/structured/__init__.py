"""Answers that code formats from what it knows exactly, without a language model."""
