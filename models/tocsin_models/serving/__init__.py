"""Serving of the models as tensor functions, in process or from a Triton repository."""
