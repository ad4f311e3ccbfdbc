"""Summarization of a patient's notes, with topic weights and a word budget."""
