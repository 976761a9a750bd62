"""Frame selection and embeddings."""
