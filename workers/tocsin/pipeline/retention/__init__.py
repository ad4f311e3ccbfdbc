"""Deletes data older than the retention periods. Audit rows contain no payloads, and are never deleted."""
