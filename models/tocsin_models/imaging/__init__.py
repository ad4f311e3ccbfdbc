"""Scoring of chest X-rays against text prompts."""
