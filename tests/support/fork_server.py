"""Forks commands and decoders from one process that has done the imports, which would take each up to 10 s."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tocsin.adapters.dicom import decoder_pool


def enable_fork_server():
    """The server starts on first use. Processes that the tests start keep the default start method."""
    multiprocessing.set_forkserver_preload(["tests.support.preloaded_modules"])
    # The PDF reader is still spawned, because the preloaded modules exceed its memory limit.
    decoder_pool.create_process_pool = lambda process_count, initialize: ProcessPoolExecutor(
        process_count, multiprocessing.get_context("forkserver"), initialize
    )


def _run_main(arguments, environment, working_directory, output_paths):
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(working_directory)
    sys.argv[1:] = arguments
    runpy.run_module("tocsin", run_name="__main__", alter_sys=True)


def run_forked_cli(arguments, environment, working_directory, timeout_s):
    with tempfile.TemporaryDirectory() as directory:
        output_paths = [Path(directory, name) for name in ("stdout", "stderr")]
        process = multiprocessing.get_context("forkserver").Process(
            target=_run_main, args=(arguments, environment, working_directory or Path.cwd(), output_paths)
        )
        process.start()
        try:
            process.join(timeout_s)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(arguments, timeout_s)
        finally:
            process.kill()
            process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in output_paths))
