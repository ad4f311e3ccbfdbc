"""Utilities that depend on no other layer."""
