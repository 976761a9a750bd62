"""Training FENSE's error detector on corrupted captions."""
