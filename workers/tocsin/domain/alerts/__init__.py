"""Clinical rules, and the engine that raises, updates and closes alerts."""
