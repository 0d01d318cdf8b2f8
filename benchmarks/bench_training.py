"""Soft training, beside the same tree trained by one compiled JAX program."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from harness import Measurement, measure_call
from sklearn.base import clone

import difftree as dt

EPOCHS, BATCH = 200, 256


def evaluate_true_function(X: Any) -> Any:
    return np.sin(X[:, 0] + X[:, 1]) + 0.5 * np.abs(X[:, 2])


def make_data(rows: int, inputs: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows, inputs))
    return X, evaluate_true_function(X) + 0.1 * rng.normal(size=rows)


def evaluate_jax_mixture(tree: dict[str, Any], X: Any, gamma: Any) -> tuple[Any, Any]:
    """The leaves' probabilities and means, each (rows, leaves)."""
    import jax
    import jax.numpy as jnp

    right = jax.nn.sigmoid(gamma * (X @ tree["normals"] + tree["offsets"]))
    path_probabilities = jnp.ones((len(X), 1))
    for width in 2 ** np.arange(len(tree["means"]).bit_length() - 1):
        gates = right[:, width - 1 : 2 * width - 1]
        path_probabilities = jnp.stack(
            [path_probabilities - path_probabilities * gates, path_probabilities * gates], axis=2
        ).reshape(len(X), -1)
    return path_probabilities, tree["means"] + (X @ tree["slopes"] if "slopes" in tree else 0)


def compile_jax_fit(X: Any, y: Any, depth: int, affine: bool) -> Callable[[], dict[str, Any]]:
    """A compiled program that trains on the likelihood by clipped Adam, and does not calibrate."""
    import jax
    import jax.numpy as jnp
    import optax

    (rows, inputs), leaves, rng = X.shape, 2**depth, np.random.default_rng(0)
    start = {
        "normals": rng.normal(size=(inputs, leaves - 1)) / np.sqrt(inputs),
        "offsets": np.zeros(leaves - 1),
        "means": 0.1 * rng.normal(size=leaves),
        "log_spreads": np.zeros(leaves),
        **({"slopes": np.zeros((inputs, leaves))} if affine else {}),
    }
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(0.01))

    def compute_loss(tree: dict[str, Any], X: Any, y: Any, gamma: Any) -> Any:
        path_probabilities, means = evaluate_jax_mixture(tree, X, gamma)
        precisions = jnp.exp(-tree["log_spreads"])
        densities = precisions * jnp.exp(-0.5 * ((y[:, None] - means) * precisions) ** 2)
        return -jnp.log((path_probabilities * densities).sum(axis=1) + 1e-30).mean()

    def train(tree: dict[str, Any], X: Any, y: Any) -> Any:
        def run_step(gamma: Any, state: Any, batch: Any) -> tuple[Any, None]:
            gradient = jax.grad(compute_loss)(state[0], X[batch], y[batch], gamma)
            change, moments = optimizer.update(gradient, state[1])
            return (optax.apply_updates(state[0], change), moments), None

        def run_epoch(index: Any, state: Any) -> Any:
            order = jax.random.permutation(jax.random.key(index), rows)
            batches = order[: rows - rows % BATCH].reshape(-1, BATCH)
            return jax.lax.scan(partial(run_step, jnp.minimum(1 + index / 10, 5)), state, batches)[
                0
            ]

        return jax.lax.fori_loop(0, EPOCHS, run_epoch, (tree, optimizer.init(tree)))[0]

    arguments = jax.tree.map(jnp.float32, (start, X, y))
    program = jax.jit(train).lower(*arguments).compile()
    return lambda: jax.block_until_ready(program(*arguments))


def compare_with_jax(rows: int, inputs: int, depth: int, leaf_type: str) -> Measurement:
    X, y = make_data(rows, inputs)
    X_test, _ = make_data(10_001, inputs)
    model = dt.DifferentiableTreeRegressor(depth, leaf_type=leaf_type, random_state=0)
    adaptive = clone(model).set_params(min_improvement=0.02)
    _, adaptive_seconds = measure_call(partial(adaptive.fit, X, y), 2)
    _, seconds = measure_call(partial(model.fit, X, y), 3)
    trained_on = rows * 9 // 10
    tree, peer_seconds = measure_call(
        compile_jax_fit(X[:trained_on], y[:trained_on], depth, leaf_type == "affine")
    )
    path_probabilities, means = evaluate_jax_mixture(tree, X_test, 5.0)
    ours, theirs = (
        np.sqrt(np.mean((prediction - evaluate_true_function(X_test)) ** 2))
        for prediction in (
            model.predict(X_test),
            np.asarray((path_probabilities * means).sum(axis=1)),
        )
    )
    return Measurement(
        f"soft tree fit, {leaf_type} leaves",
        f"{rows:,} x {inputs}, depth {depth}",
        seconds,
        "JAX, compiled beforehand",
        peer_seconds,
        note=f"RMSE from the true function {ours:.3f} against {theirs:.3f}; "
        f"{adaptive_seconds:.3g} s with min_improvement=0.02",
    )


def measure_row_scaling() -> Measurement:
    model = dt.DifferentiableTreeRegressor(5, random_state=0)
    small, large = (
        measure_call(partial(model.fit, *make_data(rows, 10)))[1] for rows in (10**5, 10**6)
    )
    return Measurement(
        "soft tree fit, constant leaves",
        "1,000,000 x 10",
        large,
        "ten of our fits of 100,000 rows",
        10 * small,
    )


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    for shape in [(50_000, 10, 5), (30_000, 17, 6)] if large else [(2_000, 4, 5)]:
        for leaf_type in ("constant", "affine"):
            yield compare_with_jax(*shape, leaf_type)
    if large:
        yield measure_row_scaling()
