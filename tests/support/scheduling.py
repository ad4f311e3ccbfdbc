"""Assigns tests to xdist processes, so that each server starts once and the longest groups start first."""

import pytest

# One process runs a whole group, with its files in this order. Every other file is a group of its own.
_GROUPS = {
    "faults": ("tests/integration/test_failing_triton.py", "tests/integration/test_chaos.py"),
    "services": ("tests/workers/adapters/bus/", "tests/workers/adapters/inference/", "tests/integration/"),
}
_GROUP_BY_PREFIX = {prefix: group for group, prefixes in _GROUPS.items() for prefix in prefixes}
_PREFIX_ORDER = (*_GROUP_BY_PREFIX, "tests/workers/web/", "tests/models/", "tests/workers/cli/", "")


def _find_prefix(item):
    return next(prefix for prefix in _PREFIX_ORDER if item.nodeid.startswith(prefix))


def group_and_sort_items(items):
    items.sort(key=lambda item: _PREFIX_ORDER.index(_find_prefix(item)))
    for item in items:
        group = _GROUP_BY_PREFIX.get(_find_prefix(item), item.nodeid.partition("::")[0])
        item.add_marker(pytest.mark.xdist_group(group))
