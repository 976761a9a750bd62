"""Optical character recognition of on-screen text."""
