"""Forecast a day's highest temperature from its lowest, and check how regular the models are.

It downloads a year of records from GeoSphere Austria (CC BY 4.0), by default Krems in 2024, and
writes what `difftree sobolev` writes. The figure needs matplotlib.
"""

import argparse
import sys
from pathlib import Path

from matplotlib.figure import Figure

from difftree import datasets, sobolev


def draw_study(study: sobolev.Study) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    model_axes, slope_axes = figure.subplots(1, 2, sharex=True)
    x, forecast, slope = study.network_curve.T
    model_axes.plot(study.x, study.y, ".", color="0.7", label="days")
    model_axes.plot(x, forecast, label="ReLU network")
    model_axes.plot(*study.tree_curve.T, "--", label="depth-2 tree")
    model_axes.plot(*study.smoother_curve.T, ":", label="H1 smoother")
    model_axes.set(title="(a) Three models of the same data", ylabel="highest temperature (°C)")

    bound = study.figures["lipschitz"]["constant"]
    slope_axes.plot(x, slope, label="weak derivative")
    slope_axes.hlines([-bound, bound], x[0], x[-1], "black", ":", label=f"±L, with L = {bound:.3g}")
    slope_axes.vlines(
        study.figures["jump"]["cuts"], -bound, bound, "C1", "--", label="jumps of the tree"
    )
    slope_axes.set(title="(b) The network's slope stays within L", ylabel="slope (°C per °C)")
    for axes in (model_axes, slope_axes):
        axes.set_xlabel("lowest temperature (°C)")
        axes.legend()
    return figure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--station", type=int, default=3805)
    parser.add_argument("--year", type=int, default=2024)
    parser.add_argument("--url", default=datasets.GEOSPHERE_URL)
    parser.add_argument("-o", "--output", type=Path, default=Path("sobolev-study"))
    arguments = parser.parse_args()

    period = f"{arguments.year}-01-01", f"{arguments.year}-12-31"
    try:
        days = datasets.fetch_geosphere(
            arguments.station, ["tlmin", "tlmax"], *period, url=arguments.url
        )
        study = sobolev.study(days["tlmin"], days["tlmax"], days["date"], names=("tlmin", "tlmax"))
    except (datasets.GeoSphereError, ValueError) as error:
        print(error, file=sys.stderr)
        return 2
    print(study)
    study.write_tables(arguments.output)
    draw_study(study).savefig(arguments.output / "sobolevspace.svg")
    return 0 if study.passed else 1


if __name__ == "__main__":
    sys.exit(main())
