"""Build hook: checks the Python version, and gives a plain install every dependency group."""

import sys
import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class DependencyGroupsHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        # `requires-python` alone gives an error that does not name a version to use.
        if sys.version_info >= (3, 15):
            raise SystemExit("Install Tocsin with Python 3.14: python-gdcm has no build for Python 3.15 or later.")
        groups = tomllib.loads(Path(self.root, "pyproject.toml").read_text(encoding="utf-8"))["dependency-groups"]
        metadata["dependencies"] = groups["worker"] + groups["models"]
