"""Training a dialogue model with HEAR, or without it."""
