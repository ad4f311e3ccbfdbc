"""Recomputes an alert from its stored inputs."""
