"""Runs `tocsin` with the bugs in CHAOS_BUGS, and with a decoder that aborts on a `*.crashing` file."""

import os
import sys
from typing import Any


def _abort_on_marked_image(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and str(arguments[0]).endswith(".crashing"):
        os.abort()


if __name__ == "__mp_main__":
    sys.addaudithook(_abort_on_marked_image)
elif __name__ == "__main__":
    from tocsin.cli import main

    if names := os.environ["CHAOS_BUGS"]:
        from tests.chaos.bugs import BUGS

        for name in names.split(","):
            BUGS[name]()
    main()
