"""Parses each input, and stores its outcome and facts. Calls no model."""
