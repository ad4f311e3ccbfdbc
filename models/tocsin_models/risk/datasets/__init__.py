"""Readers of training tables."""
