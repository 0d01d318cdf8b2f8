"""Time every feature and print Markdown tables. scripts/benchmark builds what this needs."""

from __future__ import annotations

import argparse
import importlib
import os
from functools import partial
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
AREAS = sorted(path.stem.removeprefix("bench_") for path in BENCHMARK_DIRECTORY.glob("bench_*.py"))


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def format_ratio(peer_seconds: float | None, seconds: float) -> str:
    if not peer_seconds:
        return ""
    ratio = peer_seconds / seconds
    return f"{ratio:,.1f}" if ratio >= 0.95 else f"{ratio:.2g}"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def run_area(area: str, sizes: list[bool], native: Path) -> None:
    run_benchmarks = importlib.import_module(f"bench_{area}").run_benchmarks
    if area == "tables":  # The table reader has no Python binding.
        run_benchmarks = partial(run_benchmarks, native=native)
    print_header(area.capitalize(), "Feature", "Size", "Ours", "Peer", "Theirs", "Ratio", "Note")
    for large in sizes:
        for measurement in run_benchmarks(large):
            notes = [measurement.note] if measurement.note else []
            if measurement.command_seconds is not None:
                notes.append(f"command line {format_duration(measurement.command_seconds)}")
            ratio = format_ratio(measurement.peer_seconds, measurement.seconds)
            ours, theirs = (
                format_duration(measurement.seconds),
                format_duration(measurement.peer_seconds),
            )
            print_row(
                measurement.feature,
                measurement.size,
                ours,
                measurement.peer,
                theirs,
                ratio,
                "; ".join(notes),
            )


def run_front_ends(native: Path, sizes: list[bool]) -> None:
    from front_ends import measure_front_ends

    print_header("Front ends", "Feature", "Rows", "C++", "Python", "Command line")
    for rows in (100_000 if large else 1_000 for large in sizes):
        for feature, *seconds in measure_front_ends(rows, native):
            print_row(feature, f"{rows:,}", *map(format_duration, seconds))


def main() -> None:
    choices = ["front_ends", *AREAS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", help=f"any of {', '.join(choices)}; all by default")
    parser.add_argument("--small", action="store_true", help="skip the large inputs")
    parser.add_argument(
        "--cores", type=int, default=1, help="the CPU count for difftree and its peers"
    )
    parser.add_argument(
        "--native",
        type=Path,
        default=BENCHMARK_DIRECTORY.parent / "build/release/difftree_benchmark",
    )
    arguments = parser.parse_args()
    # Before NumPy and JAX are imported, since they size their thread pools once.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-arguments.cores :])
    sizes = [False] if arguments.small else [False, True]
    for area in arguments.areas or choices:
        if area == "front_ends":
            run_front_ends(arguments.native, sizes)
        else:
            run_area(area, sizes, arguments.native)


if __name__ == "__main__":
    main()
