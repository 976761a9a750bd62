"""Readers and writers of caption, dialogue, question, subtitle and feature files."""
