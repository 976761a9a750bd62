"""Sound event detection, search and transcription."""
