"""Training the captioner, on captioned audio or on scenes composed to match captions."""
