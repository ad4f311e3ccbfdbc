"""Differential diagnosis of rare diseases, by search over a literature index."""
