"""Stages that watch the models: shadow scoring of images, and drift detection."""
