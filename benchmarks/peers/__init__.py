"""The tools that Harken is compared with."""
