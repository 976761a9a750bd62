"""Captioning, caption correction and metrics."""
