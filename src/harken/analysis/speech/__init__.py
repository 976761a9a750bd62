"""Speech transcription."""
