"""Training: one loop for every preset."""
