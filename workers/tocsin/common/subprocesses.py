"""Setup of the subprocesses that run native decoders."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor


def create_process_pool(process_count: int, initialize: Callable[[], None]) -> ProcessPoolExecutor:
    # The workers have threads, so they cannot fork.
    return ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"), initialize)


def initialize_subprocess() -> None:
    """Silence the calling subprocess, and make it exit with its parent."""
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # C decoders print header values, which may be patient data, to stdout and stderr.
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 1)
    os.dup2(null_descriptor, 2)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
