"""Configuration, weights files, backbones and statistics that the models share."""
