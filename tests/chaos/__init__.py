"""Fault injection on the real services, and a checker of the results. `make chaos` and `make soak` run it."""
