"""The base class of every settings model, and merging of settings tables."""

from typing import Any

from pydantic import BaseModel, Field


def create_optional_field(default: Any, **constraints: Any) -> Any:
    """Return a field that is not serialized at its `default`, so that older policies keep their version."""
    return Field(default=default, exclude_if=lambda value: value == default, **constraints)


class ConfigModel(BaseModel, frozen=True, extra="forbid"):
    pass


def deep_merge(base: Any, overrides: Any) -> Any:
    """Merge `overrides` into `base` recursively. A value that is not a dict in both is replaced."""
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: deep_merge(base.get(key), value) for key, value in overrides.items()}
