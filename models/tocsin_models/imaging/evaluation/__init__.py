"""Evaluation of any image model, from its embeddings."""
