"""Sounds that users register from a few clips."""
