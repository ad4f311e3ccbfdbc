"""Digests: the differential diagnosis and summary of each patient, recomputed when their record changes."""
