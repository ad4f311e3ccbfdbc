"""Inference backends: Triton, or the models in this process."""
