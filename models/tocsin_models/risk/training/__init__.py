"""Training of the risk model."""
