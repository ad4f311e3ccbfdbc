"""Writes the result of a calibration as a TOML file for the `include` setting."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from tocsin.domain.drift import DriftReference


def write_calibration_file(
    output_path: Path, rules: Mapping[str, Any], references: Mapping[str, DriftReference], *, is_candidate: bool
) -> None:
    """`rules` is a table of the policy, such as {"risks": ...}. `references` are by model version."""
    tables = {"candidate": rules} if is_candidate else dict(rules)
    tables["drift_references"] = {
        version: item.model_dump(exclude_defaults=True) for version, item in references.items()
    }
    output_path.write_text(tomli_w.dumps(tables), encoding="utf-8")
