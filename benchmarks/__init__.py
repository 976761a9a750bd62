"""Accuracy and speed measurements. `python -m benchmarks` lists them."""
