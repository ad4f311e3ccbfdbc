"""Measures summaries on generated records whose changes and major events are known."""
