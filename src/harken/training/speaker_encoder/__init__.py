"""Training the speaker encoder."""
