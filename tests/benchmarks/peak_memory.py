"""Runs `tocsin`, then prints its peak RSS in kB. The `ru_maxrss` of a child process includes its parent's."""

import re
import sys
from pathlib import Path


def read_peak_memory_kb(pid: int | str = "self") -> int:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


if __name__ == "__main__":
    from tocsin.cli import main

    try:
        main()
    finally:
        print(f"\n{read_peak_memory_kb()}", file=sys.stderr)
