"""Evaluation of the differential diagnosis."""
