"""Noise-free test functions from the surrogate-modelling literature, on their usual boxes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Problem:
    name: str
    box: list[tuple[float, float]]
    function: Callable[..., Array]  # one argument per input column

    @property
    def bounds(self) -> tuple[Array, Array]:
        lo, hi = np.array(self.box, dtype=float).T
        return lo, hi

    def sample(self, n: int, seed: int) -> tuple[Array, Array]:
        X = np.random.default_rng(seed).uniform(*self.bounds, size=(n, len(self.box)))
        return X, self.function(*X.T)

    def compute_gradients(self, X: Array) -> Array:
        """Central differences at each row: (n, p), or (n, outputs, p)."""
        lo, hi = self.bounds
        slopes = [
            (self.function(*(X + step).T) - self.function(*(X - step).T)) / (2 * step.sum())
            for step in np.diag(1e-6 * (hi - lo))
        ]
        return np.stack(slopes, axis=-1)

    def split(self, seed: int = 0) -> tuple[Array, Array, Array, Array]:
        """4,000 training rows and 20,000 test rows: X, y, X_test, y_test."""
        return *self.sample(4000, seed), *self.sample(20000, 1000 + seed)


def compute_relative_rmse(y: Array, predicted: Array) -> float:
    """RMSE as a fraction of the target's standard deviation, averaged over outputs."""
    rmse = np.sqrt(np.mean((y - predicted.reshape(y.shape)) ** 2, axis=0))
    return float(np.mean(rmse / y.std(axis=0)))


def evaluate_peaks(x: Array, y: Array) -> Array:
    return (
        3 * (1 - x) ** 2 * np.exp(-(x**2) - (y + 1) ** 2)
        - 10 * (x / 5 - x**3 - y**5) * np.exp(-(x**2) - y**2)
        - np.exp(-((x + 1) ** 2) - y**2) / 3
    )


def evaluate_branin(x: Array, y: Array) -> Array:
    valley = y - 5.1 * x**2 / (4 * np.pi**2) + 5 * x / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10


def evaluate_reactor(temperature: Array, residence: Array, feed: Array) -> Array:
    """Outlet concentrations of a stirred tank running A -> B -> C, second order in A."""
    k1 = 2.0 * np.exp(-6000 * (1 / temperature - 1 / 350))
    k2 = 0.3 * np.exp(-8000 * (1 / temperature - 1 / 350))
    a = 2 * feed / (1 + np.sqrt(1 + 4 * k1 * residence * feed))
    b = (feed - a) / (1 + k2 * residence)
    return np.column_stack([a, b, feed - a - b])


def evaluate_friedman(a: Array, b: Array, c: Array, d: Array, e: Array) -> Array:
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def evaluate_piston(
    mass: Array, area: Array, v0: Array, spring: Array, p0: Array, t_air: Array, t_gas: Array
) -> Array:
    force = p0 * area + 19.62 * mass - spring * v0 / area
    gas = p0 * v0 * t_air / t_gas
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas / volume**2))


def evaluate_borehole(
    rw: Array, r: Array, tu: Array, hu: Array, tl: Array, hl: Array, length: Array, kw: Array
) -> Array:
    log = np.log(r / rw)
    return 2 * np.pi * tu * (hu - hl) / (log * (1 + 2 * length * tu / (log * rw**2 * kw) + tu / tl))


PROBLEMS = [
    Problem("sine1", [(-3, 3)], lambda x: np.sin(2 * x)),
    Problem("bump2", [(-2, 2)] * 2, lambda x, y: np.exp(-(x**2) - y**2)),
    Problem("peaks2", [(-3, 3)] * 2, evaluate_peaks),
    Problem("branin2", [(-5, 10), (0, 15)], evaluate_branin),
    Problem("kinks3", [(-2, 2)] * 3, lambda a, b, c: np.abs(a) + b + np.maximum(c, 0)),
    Problem("reactor3", [(310, 390), (0.2, 6), (0.5, 3)], evaluate_reactor),
    Problem("friedman5", [(0, 1)] * 5, evaluate_friedman),
    Problem(
        "piston7",
        [(30, 60), (0.005, 0.02), (0.002, 0.01), (1e3, 5e3), (9e4, 1.1e5), (290, 296), (340, 360)],
        evaluate_piston,
    ),
    Problem(
        "borehole8",
        [
            (0.05, 0.15),
            (100, 5e4),
            (63070, 115600),
            (990, 1110),
            (63.1, 116),
            (700, 820),
            (1120, 1680),
            (9855, 12045),
        ],
        evaluate_borehole,
    ),
]

BY_NAME = {problem.name: problem for problem in PROBLEMS}
