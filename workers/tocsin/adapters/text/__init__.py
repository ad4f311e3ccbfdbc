"""Converts notes and reports to plain text, for every format of message and file."""
