"""Builds the response models from stored data. The API returns them, and the pages render them."""
