"""Decides stored facts again under other settings, and compares the alerts and pages. It writes nothing."""
