"""Models with categorical and integer inputs, and their optima by enumeration."""

import functools
import itertools

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import difftree as dt

FLUIDS = ["R134a", "R290", "free: end"]
CATALYSTS = [2, 5, 7]
KINDS = ["network", "tree", "ensemble"]


def make_table(row_count=240, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "T": np.r_[300, 400, rng.uniform(300, 400, row_count - 2)],
            "fluid": rng.choice(FLUIDS, row_count),
            "stages": rng.integers(1, 5, row_count),
            "catalyst": rng.choice(CATALYSTS, row_count),
        }
    )
    peak = X["fluid"].map(dict(zip(FLUIDS, [320, 360, 390], strict=True)))
    gain = 3 - abs(X["T"] - peak) / 30 - abs(X["stages"] - 2.6) + (X["fluid"] == "R290")
    return X, gain + 0.5 * (X["catalyst"] == 5)


def make_encoder():
    return make_column_transformer(
        (OneHotEncoder(), ["fluid", "catalyst"]), remainder="passthrough", sparse_threshold=0
    )


@functools.cache
def make_model(kind):
    """One output, y0. Every kind has the same inputs, but "stages" is real if it is imported."""
    X, y = make_table()
    if kind == "network":
        # A tree can fit these rows exactly too; a bound on a slope rules it out.
        options = {"categorical": ["fluid", "catalyst"], "constraints": ["-1 <= dy0/dT <= 1"]}
        return dt.fit_surrogate(X, y.to_numpy(), 6, **options, random_state=0)
    estimator = {
        "tree": DecisionTreeRegressor(max_leaf_nodes=12, random_state=0),
        "ensemble": GradientBoostingRegressor(n_estimators=6, max_depth=2, random_state=0),
        "classifier": LogisticRegression(solver="newton-cholesky"),
    }[kind]
    target = y > y.median() if kind == "classifier" else y
    return dt.from_sklearn(make_pipeline(make_encoder(), estimator).fit(X, target), X)


@functools.cache
def enumerate_grid(kind):
    """A dense table of the inputs, with the prediction as "y0"."""
    axes = np.linspace(300, 400, 1001), FLUIDS, range(1, 5), CATALYSTS
    grid = pd.DataFrame(itertools.product(*axes), columns=["T", "fluid", "stages", "catalyst"])
    return grid.assign(y0=make_model(kind).predict(grid))
