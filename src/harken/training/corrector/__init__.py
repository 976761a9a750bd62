"""Training the tagger that corrects captions."""
