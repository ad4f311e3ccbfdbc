"""Baseline implementations, built from other libraries."""
