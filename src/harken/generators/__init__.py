"""Language models that generate answers."""
