from unittest.mock import patch

import pytest

from tests.chaos.bugs import BUGS


@pytest.mark.parametrize("name", BUGS)
def test_patched_attributes_exist(name):
    """A worker that fails to apply a patch exits, and the chaos run would restart it indefinitely."""
    try:
        BUGS[name]()
    finally:
        patch.stopall()
