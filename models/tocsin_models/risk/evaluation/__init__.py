"""Evaluation of the risk model."""
