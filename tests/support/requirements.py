import os

import pytest


def skip_or_fail(reason):
    """Skip the test with `reason`. Under CI, which installs every dependency, fail it instead."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
