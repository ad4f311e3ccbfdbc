"""The demo: an ICU that is simulated, or replayed from public records."""
