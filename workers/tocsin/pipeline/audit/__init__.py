"""Sealing, verifying and publishing the hash chain of the append-only audit log."""
