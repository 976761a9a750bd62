"""The audio captioner."""
