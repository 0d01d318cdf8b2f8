"""CART, the smoother, smoothing on graphs, importing, and the Sobolev study."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from harness import Measurement, measure_call, run_command

import difftree as dt


def measure_cart(rows: int, inputs: int, depth: int) -> Measurement:
    from sklearn.tree import DecisionTreeRegressor

    rng = np.random.default_rng(0)
    # On this grid scikit-learn, which rounds to float32, sees the same values.
    X = rng.integers(-(2**20), 2**20, (rows, inputs)) / 2**20
    y = np.sin(3 * X[:, 0]) + X[:, -1] ** 2 + rng.normal(0, 0.1, rows)
    repeats = 5 if rows < 50_000 else 1
    ours, seconds = measure_call(partial(dt.CartRegressor(depth).fit, X, y), repeats)
    peer = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=5)
    _, peer_seconds = measure_call(partial(peer.fit, X, y), repeats)
    np.testing.assert_allclose(ours.predict(X), peer.predict(X), atol=1e-9)
    size, note = f"{rows:,} x {inputs}", "same splits; ours also cross-validates for intervals"
    return Measurement(
        f"CART, depth {depth}", size, seconds, "scikit-learn", peer_seconds, note=note
    )


def make_noisy_sine(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return x, the true curve and y. SciPy's spline needs ascending x that are not too close."""
    rng = np.random.default_rng(0)
    x = np.arange(rows) + rng.uniform(0, 0.5, rows)
    truth = np.sin(8 * x / rows)
    return x, truth, truth + rng.normal(0, 0.2, rows)


def measure_cross_validated_smoothers(rows: int, with_peer: bool) -> Iterator[Measurement]:
    from scipy.interpolate import make_smoothing_spline

    x, truth, y = make_noisy_sine(rows)
    peer, peer_seconds, peer_note = "", None, ""
    if with_peer:
        spline, peer_seconds = measure_call(partial(make_smoothing_spline, x, y))
        peer, peer_note = "SciPy make_smoothing_spline", f" (SciPy {np.std(spline(x) - truth):.4f})"
    for penalty in ("h1", "h2", "tv"):
        model, seconds = measure_call(partial(dt.SobolevSmoother(penalty).fit, x[:, None], y), 3)
        note = (
            f"error from the true curve {np.std(model.predict(x[:, None]) - truth):.4f}{peer_note}"
        )
        feature = f"Smoother, {penalty}, automatic weight"
        yield Measurement(feature, f"{rows:,} rows", seconds, peer, peer_seconds, note=note)


def measure_fixed_weight_smoother(rows: int) -> Measurement:
    from scipy.interpolate import make_smoothing_spline

    x, _, y = make_noisy_sine(rows)
    weight = (rows / 50) ** 4 if rows < 5_000 else 1e10
    model, seconds = measure_call(
        partial(dt.SobolevSmoother("h2", weight, 200).fit, x[:, None], y), 3
    )
    spline, peer_seconds = measure_call(partial(make_smoothing_spline, x, y, lam=weight), 3)
    difference = np.std(model.predict(x[:, None]) - spline(x))
    assert difference < 0.01, difference
    return Measurement(
        "Smoother, h2, given weight",
        f"{rows:,} rows",
        seconds,
        "SciPy make_smoothing_spline",
        peer_seconds,
        note=f"200 knots; the curves differ by {difference:.0e}",
    )


def measure_graph_smoothing(side: int) -> Iterator[Measurement]:
    """Denoise an image of a disc on a square grid."""
    from scipy import sparse
    from scipy.sparse.linalg import cg

    nodes = np.arange(side * side).reshape(side, side)
    pairs = [(nodes[:-1], nodes[1:]), (nodes[:, :-1], nodes[:, 1:])]
    edges = np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])
    disc = np.hypot(*(np.indices(nodes.shape) / side - 0.5)).reshape(-1, 1) < 0.3
    values = disc + np.random.default_rng(0).normal(0, 0.3, (nodes.size, 2))
    y, size = values[:, 0].copy(), f"{len(edges):,} edges"
    identity = sparse.identity(nodes.size, format="csr")

    def solve_conjugate_gradients(weight: float) -> np.ndarray:
        D = identity[edges[:, 0]] - identity[edges[:, 1]]
        return cg((identity + weight * D.T @ D).tocsr(), y, rtol=1e-12)[0]

    for weight in (1, 1_000):
        ours, seconds = measure_call(partial(dt.sobolev.smooth_graph, edges, y, weight))
        theirs, peer_seconds = measure_call(partial(solve_conjugate_gradients, weight))
        np.testing.assert_allclose(ours, theirs, atol=1e-8)
        yield Measurement(f"Graph, h1, weight {weight:,}", size, seconds, "SciPy cg", peer_seconds)

    def run_dual_ascent(data: np.ndarray, weight: float, target_objective: float) -> None:
        """Run accelerated projected gradients on the dual down to `target_objective`."""
        D = identity[edges[:, 0]] - identity[edges[:, 1]]
        Dt = D.T.tocsr()
        flows = extrapolated = np.zeros((len(edges), data.shape[1]))
        for step in range(100_000):
            moved = extrapolated + D @ (data - Dt @ extrapolated) / 8
            moved /= np.maximum(1, np.sqrt(np.einsum("ij,ij->i", moved, moved)) * 2 / weight)[
                :, None
            ]
            flows, extrapolated = moved, moved + step / (step + 3) * (moved - flows)
            if (
                step % 10 == 0
                and compute_objective(data - Dt @ flows, data, weight) <= target_objective
            ):
                return
        raise AssertionError("the baseline did not reach target_objective")

    def compute_objective(x: np.ndarray, data: np.ndarray, weight: float) -> float:
        return np.sum((x - data) ** 2) + weight * dt.sobolev.graph_energy(edges, x, penalty="tv")

    for label, data in (("scalars", y[:, None]), ("2-vectors", values)):
        ours, seconds = measure_call(
            partial(dt.sobolev.smooth_graph, edges, data, 0.5, penalty="tv")
        )
        target_objective = compute_objective(ours, data, 0.5) * (1 + 1e-5)
        _, peer_seconds = measure_call(partial(run_dual_ascent, data, 0.5, target_objective))
        peer, note = "FISTA in NumPy", "the baseline stops 1e-5 above our objective"
        yield Measurement(f"Graph, tv, {label}", size, seconds, peer, peer_seconds, note=note)


def measure_sklearn_import(rows: int) -> Measurement:
    from sklearn.tree import DecisionTreeRegressor

    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 5))
    tree = DecisionTreeRegressor(min_samples_leaf=5).fit(X, X.sum(axis=1))
    model, seconds = measure_call(partial(dt.from_sklearn, tree), 3)
    np.testing.assert_array_equal(model.predict(X), tree.predict(X))
    return Measurement("from_sklearn, tree", f"{tree.get_n_leaves():,} leaves", seconds)


def measure_study(rows: int) -> Measurement:
    x, _, y = make_noisy_sine(rows)
    result, seconds = measure_call(partial(dt.sobolev.study, x, y), 2)
    assert result.passed, result
    with tempfile.TemporaryDirectory() as directory:
        table = Path(directory) / "table.csv"
        np.savetxt(table, np.column_stack([x, y]), delimiter=",", header="x,y", comments="")
        arguments = ("sobolev", table, "--x", "x", "--y", "y", "-o", directory)
        _, command_seconds = measure_call(partial(run_command, *arguments), 2)
    return Measurement("Sobolev study", f"{rows:,} rows", seconds, command_seconds=command_seconds)


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    if large:
        yield measure_cart(1_000_000, 5, 8)
        yield from measure_cross_validated_smoothers(10_000, with_peer=True)
        yield from measure_cross_validated_smoothers(1_000_000, with_peer=False)
    else:
        yield measure_cart(365, 1, 2)
        yield measure_cart(5_000, 10, 8)
        yield from measure_cross_validated_smoothers(365, with_peer=True)
    yield measure_fixed_weight_smoother(100_000 if large else 365)
    yield from measure_graph_smoothing(708 if large else 71)
    yield measure_sklearn_import(100_000 if large else 2_000)
    yield measure_study(10_000 if large else 365)
