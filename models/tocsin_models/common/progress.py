"""The console for progress output. It writes to stderr, because stdout is reserved for results."""

from rich.console import Console

STDERR = Console(stderr=True, highlight=False)
