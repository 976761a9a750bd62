"""The HEAR paper's models."""
