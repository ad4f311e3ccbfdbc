import json
import os
import subprocess
import sys
import time

from tests.support.fork_server import run_forked_cli

_TIMEOUT_S = 300


def run_cli(*arguments, status=0, env=None, cwd=None):
    """Run `tocsin` in a process of its own."""
    arguments, env = list(map(str, arguments)), env or {}
    # Libraries read their environment variables on import, which the fork server has already done.
    if not all(name.startswith("TOCSIN_") for name in env):
        command = [sys.executable, "-m", "tocsin", *arguments]
        result = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | env, cwd=cwd, timeout=_TIMEOUT_S
        )
    else:
        result = run_forked_cli(arguments, os.environ | env, cwd, _TIMEOUT_S)
    assert result.returncode == status, result.stderr
    return result


def run_cli_json(*arguments, **options):
    return [json.loads(line) for line in run_cli(*arguments, "--json", **options).stdout.splitlines()]


def wait_until(condition, timeout_s=90):
    """Poll `condition` until it returns a truthy value, and return that value. Fail after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition is still false after timeout_s={timeout_s}"
        time.sleep(0.05)
    return result
