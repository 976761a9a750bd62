"""Training the sound classifier on scenes mixed from labelled clips."""
