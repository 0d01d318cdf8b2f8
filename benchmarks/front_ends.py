"""Time each operation through C++, Python and the command line, on the same table."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from harness import measure_call, run_command

import difftree as dt

INPUTS = ["a", "b", "c", "d", "e"]


def make_table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(rows)
    table = pd.DataFrame(rng.uniform(-1, 1, (rows, len(INPUTS))), columns=INPUTS)
    a, b, c, d, e = table.to_numpy().T
    table["y"] = np.tanh(2 * a * b) + np.exp(c) * d - e**2 + 0.01 * rng.normal(size=rows)
    return table


def measure_min_seconds(call: Callable[[], object]) -> float:
    first_seconds = measure_call(call)[1]
    return (
        min(first_seconds, measure_call(call, repeats=4)[1])
        if first_seconds < 0.25
        else first_seconds
    )


def measure_front_ends(rows: int, native: Path) -> Iterator[tuple[str, float, float, float]]:
    """Yield each feature with its seconds through C++, Python and the command line."""
    table = make_table(rows)
    X, y = table[INPUTS], table["y"]
    model = dt.fit_surrogate(X, y, random_state=0)
    affine = {"leaf_type": "affine", "random_state": 0}
    with tempfile.TemporaryDirectory() as name:
        data, labels, model_path, out = (
            Path(name) / file for file in ("data.csv", "labels.csv", "model.json", "out.lp")
        )
        table.to_csv(data, index=False)
        table.assign(y=(y > 0).astype(int)).to_csv(labels, index=False)
        model.save(model_path)

        def make_fit_arguments(kind: str, *options: str, source: Path = data) -> list[object]:
            return ["fit", source, "--target", "y", "--model", kind, *options, "-o", out]

        features: dict[str, tuple[Callable[[], object], list[object]]] = {
            "fit auto": (
                lambda: dt.fit_surrogate(X, y, random_state=0),
                make_fit_arguments("auto"),
            ),
            "fit soft": (
                lambda: dt.DifferentiableTreeRegressor(**affine).fit(X, y),
                make_fit_arguments("soft"),
            ),
            "fit forest": (
                lambda: dt.DifferentiableForestRegressor(random_state=0).fit(X, y),
                make_fit_arguments("forest"),
            ),
            "fit classifier": (
                lambda: dt.DifferentiableTreeClassifier(random_state=0).fit(X, y > 0),
                make_fit_arguments("classifier", source=labels),
            ),
            "fit tree": (
                lambda: dt.DifferentiableTreeRegressor(hardening=True, **affine).fit(X, y),
                make_fit_arguments("tree"),
            ),
            "fit hinge": (
                lambda: dt.HingeRegressor(random_state=0).fit(X, y),
                make_fit_arguments("hinge"),
            ),
            "fit network": (
                lambda: dt.ReluNetworkRegressor(random_state=0).fit(X, y),
                make_fit_arguments("network"),
            ),
            "fit cart": (lambda: dt.CartRegressor().fit(X, y), make_fit_arguments("cart")),
            "fit smoother": (
                lambda: dt.SobolevSmoother().fit(X[["a"]], y),
                make_fit_arguments("smoother", "--inputs", "a"),
            ),
            "predict": (lambda: model.predict(X), ["predict", model_path, data]),
            "interval": (
                lambda: model.predict_interval(X),
                ["predict", model_path, data, "--interval", 0.9],
            ),
            "optimize": (
                lambda: dt.optimize(model, maximize="y"),
                ["optimize", model_path, "--maximize", "y"],
            ),
            "optimize, nonlinear": (
                lambda: dt.optimize(model, maximize="y / (2 + a)"),
                ["optimize", model_path, "--maximize", "y / (2 + a)"],
            ),
            "pareto": (
                lambda: dt.find_pareto_front(model, "y", "c"),
                ["pareto", model_path, "--maximize", "y", "--minimize", "c"],
            ),
            "certify": (lambda: dt.certify(model), ["certify", model_path]),
            "export": (lambda: dt.export.to_lp(model, out), ["export", model_path, "-o", out]),
        }
        for feature, (call, arguments) in features.items():
            in_cpp = float(subprocess.check_output([native, feature, data, model_path]))
            yield (
                feature,
                in_cpp,
                measure_min_seconds(call),
                measure_min_seconds(lambda w=arguments: run_command(*w)),
            )
