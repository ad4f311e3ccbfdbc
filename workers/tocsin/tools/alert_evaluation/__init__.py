"""Replays stays through the pipeline, and measures its pages against the crises in those stays."""
