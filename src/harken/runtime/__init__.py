"""Downloading, converting, loading and storing models."""
