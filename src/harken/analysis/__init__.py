"""Question-independent analysis of a file: sound events, speech and frame embeddings."""
