"""Training the paper's estimator on the paper's labels."""
