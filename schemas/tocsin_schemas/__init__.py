"""Shared data definitions: events, model inputs and outputs, and the clinical vocabulary."""
