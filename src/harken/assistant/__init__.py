"""Question answering: query preparation, evidence selection and conversations."""
