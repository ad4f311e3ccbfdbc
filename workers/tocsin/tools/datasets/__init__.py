"""Converts publishers' downloads of chest X-rays into the tables that training reads."""
