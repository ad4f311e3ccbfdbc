"""The settings that decide what alerts."""
