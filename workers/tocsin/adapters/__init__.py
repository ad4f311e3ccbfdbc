"""Protocols and external systems."""
