"""Time the C++ table reader against pandas on several CSV dialects."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import Measurement, measure_call


def run_benchmarks(large: bool, native: Path) -> Iterator[Measurement]:
    rows = 1_000_000 if large else 20_000
    rng = np.random.default_rng(rows)
    table = pd.DataFrame(100 * rng.normal(size=(rows, 6)), columns=list("abcdey"))
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(2000, size=rows), unit="D")
    files: dict[str, tuple[pd.DataFrame, dict[str, Any]]] = {
        "17 digits": (table, {}),
        "three decimals": (table.round(3), {}),
        "integers": (table.astype(int), {}),
        "decimal commas": (table.round(3), {"sep": ";", "decimal": ","}),
        "a text and a date column": (table.round(3).assign(a="plant A", b=days), {}),
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "data.csv"
        for name, (frame, dialect) in files.items():
            frame.to_csv(path, index=False, **dialect)
            seconds = float(subprocess.check_output([native, "read a table", path]))
            peer_seconds = measure_call(partial(pd.read_csv, path, **dialect), repeats=5)[1]
            yield Measurement(
                f"read a table, {name}", f"{rows:,} x 6", seconds, "pandas", peer_seconds
            )
