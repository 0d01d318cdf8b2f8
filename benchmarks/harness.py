"""The measurement record and timing helpers of the benchmarks.

Each bench_AREA.py defines `run_benchmarks(large: bool) -> Iterator[Measurement]`, which `run.py`
calls once for small inputs (a few seconds in all) and once for large ones (under a minute). It
imports its peers inside that function, generates its own data, and checks that our answer and the
peer's agree before it reports a time.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Measurement:
    feature: str
    size: str  # such as "4,000 x 7"
    seconds: float  # ours, through Python
    peer: str = ""  # the fastest peer that installs, or a stated baseline
    peer_seconds: float | None = None
    command_seconds: float | None = None  # ours through the command line, files included
    note: str = ""  # context for the time, such as the accuracy of both tools


def measure_call(call: Callable[[], Result], repeats: int = 1) -> tuple[Result, float]:
    """Return the call's result and its minimum wall-clock time in seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def run_command(*arguments: object) -> str:
    """Run the difftree command and return its standard output."""
    program = shutil.which("difftree", path=Path(sys.executable).parent) or "difftree"
    command_line = [program, *map(str, arguments)]
    return subprocess.run(command_line, check=True, capture_output=True, text=True).stdout
