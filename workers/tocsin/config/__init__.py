"""Settings models and their loading."""
