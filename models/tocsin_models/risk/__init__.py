"""The recurrent early-warning model."""
