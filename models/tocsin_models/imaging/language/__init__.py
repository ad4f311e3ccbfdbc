"""Parsing and generation of chest X-ray report text."""
