"""Speaker diarization: who speaks when, and which speaker says each word."""
