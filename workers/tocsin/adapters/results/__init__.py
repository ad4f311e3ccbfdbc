"""Converts coded results to observations, whichever format they arrived in."""
