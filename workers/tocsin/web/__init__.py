"""The board, its HTTP API, and the health and metrics endpoints."""
