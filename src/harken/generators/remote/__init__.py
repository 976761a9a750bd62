"""Answers that a model behind an OpenAI-compatible server writes from Harken's evidence."""
