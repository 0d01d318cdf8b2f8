"""Fit each model kind on the test functions, and compare its accuracy with stored baselines.

Exits with status 1 if, for any kind, the geometric mean of the RMSE or of exp(NLL) exceeds that of
the baselines by more than 3%, or the 90% intervals lose more than 0.03 of coverage.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np

DIRECTORY = Path(__file__).resolve().parent
sys.path.append(str(DIRECTORY.parents[1] / "benchmarks"))

from cases import INTERVAL_LEVEL, KINDS, Metrics, measure_case  # noqa: E402
from problems import BY_NAME  # noqa: E402

Results = dict[str, Metrics]  # Keyed by "kind/problem/seed".

TOLERANCE = 0.03
# The models can represent this function exactly, so below the floor only convergence differs.
RMSE_FLOORS = {"kinks3": 2e-3}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--problems", nargs="+", choices=BY_NAME, default=list(BY_NAME))
    parser.add_argument("--seed-count", type=int, help="seeds per problem; default: by kind")
    parser.add_argument("--baselines", type=Path, default=DIRECTORY / "baselines.json")
    parser.add_argument("--record", action="store_true", help="store the results as baselines")
    parser.add_argument("--verbose", action="store_true", help="print every fit")
    arguments = parser.parse_args()
    if arguments.seed_count is not None and arguments.seed_count < 1:
        parser.error(f"--seed-count must be at least 1, got {arguments.seed_count}")
    return arguments


def write_baselines(baselines: Results, path: Path) -> None:
    lines = [f"{json.dumps(key)}: {json.dumps(baselines[key])}" for key in sorted(baselines)]
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    temporary_path.replace(path)


def compute_means(results: Results) -> Metrics:
    """The geometric mean of the RMSE, and the arithmetic means of the other metrics."""
    names = next(iter(results.values()))
    means = {name: float(np.mean([case[name] for case in results.values()])) for name in names}
    errors = [
        max(case["rmse"], RMSE_FLOORS.get(key.split("/")[1], 0.0)) for key, case in results.items()
    ]
    return means | {"rmse": float(np.exp(np.mean(np.log(errors))))}


def compare_with_baselines(results: Results, baselines: Results) -> tuple[str, bool]:
    """Return a summary, and whether every metric is within TOLERANCE of its baseline."""
    actual = compute_means(results)
    expected = compute_means({key: baselines[key] for key in results})
    ratio = actual["rmse"] / expected["rmse"]
    summary, passed = f"RMSE {actual['rmse']:.4f} ({ratio:.3f} x baseline)", ratio <= 1 + TOLERANCE
    if "nll" in actual:
        summary += f", NLL {actual['nll']:.3f} (baseline {expected['nll']:.3f})"
        passed &= actual["nll"] - expected["nll"] <= np.log1p(TOLERANCE)
    if "coverage" in actual:
        summary += f", coverage {actual['coverage']:.3f} (baseline {expected['coverage']:.3f})"
        passed &= actual["coverage"] >= min(expected["coverage"], INTERVAL_LEVEL) - TOLERANCE
    return summary, bool(passed)


def print_peer_comparison(kind_name: str, problem_names: list[str], results: Results) -> None:
    """Print the RMSE over the lowest that any peer reached on the same rows and budget."""
    peers = json.loads((DIRECTORY / "peers.json").read_text())
    budgets, ratios = KINDS[kind_name].peer_budgets, {}
    for name in problem_names:
        if name not in RMSE_FLOORS:
            peer_rmse = min(min(peers[name][budget].values()) for budget in budgets)
            ratios[name] = results[f"{kind_name}/{name}/0"]["rmse"] / peer_rmse
    if ratios:
        mean, worst = np.exp(np.mean(np.log(list(ratios.values())))), max(ratios, key=ratios.get)
        print(f"{'':21}over the best peer's: {mean:.2f}; worst {ratios[worst]:.2f} ({worst})")


def main() -> int:
    arguments = parse_arguments()
    path = arguments.baselines
    baselines = {} if arguments.record and not path.exists() else json.loads(path.read_text())
    all_passed = True
    for kind_name in arguments.kinds:
        start_time, results = time.process_time(), {}
        for problem_name in arguments.problems:
            for seed in range(arguments.seed_count or KINDS[kind_name].seed_count):
                key = f"{kind_name}/{problem_name}/{seed}"
                if key not in baselines and not arguments.record:
                    sys.exit(f"{path} has no baseline for {key}; store one with --record")
                metrics = measure_case(kind_name, BY_NAME[problem_name], seed)
                results[key] = {name: float(f"{value:.5g}") for name, value in metrics.items()}
                if arguments.verbose:
                    print(f"  {key}: {results[key]}, baseline {baselines.get(key)}", flush=True)
        if arguments.record:
            baselines |= results
            write_baselines(baselines, path)
        summary, passed = compare_with_baselines(results, baselines)
        status, seconds = "ok" if passed else "FAIL", time.process_time() - start_time
        print(f"{status:5}{kind_name:16}{summary}; {seconds:.0f} CPU seconds", flush=True)
        if KINDS[kind_name].peer_budgets:
            print_peer_comparison(kind_name, arguments.problems, results)
        all_passed &= passed
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
