"""Parsers for the formats that `tocsin index add` reads."""
