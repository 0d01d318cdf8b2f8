"""Fits of trees, forests and classifiers, beside NGBoost, softdtree and scikit-learn."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from harness import Measurement, measure_call
from sklearn import datasets
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import difftree as dt

TEST_ROWS = 3000
DATA_SETS = 4


def friedman(rows: int, seed: int = 0) -> tuple[Any, Any]:
    X, y = datasets.make_friedman1(rows + TEST_ROWS, noise=1.0, random_state=seed)
    return scale(X), scale(y)


def make_three_classes(rows: int, seed: int) -> tuple[Any, Any]:
    X, y = datasets.make_classification(
        rows + TEST_ROWS, 10, n_informative=6, n_classes=3, random_state=seed
    )
    return scale(X), y


def fit_seconds(model: Any, X: Any, y: Any) -> float:
    return measure_call(partial(model.fit, X[TEST_ROWS:], y[TEST_ROWS:]))[1]


def compare_forest_with_ngboost(rows: int) -> Measurement:
    from ngboost import NGBRegressor

    X, y = friedman(rows)
    ours = dt.DifferentiableForestRegressor(random_state=0, n_jobs=1)
    theirs = NGBRegressor(random_state=0, verbose=False)
    seconds, peer_seconds = fit_seconds(ours, X, y), fit_seconds(theirs, X, y)
    X, y = X[:TEST_ROWS], y[:TEST_ROWS]
    rmse = [np.sqrt(np.mean((model.predict(X) - y) ** 2)) for model in (ours, theirs)]
    nll = -ours.log_density(X, y).mean(), -theirs.pred_dist(X).logpdf(y).mean()
    note = f"RMSE {rmse[0]:.3f} against {rmse[1]:.3f}; NLL {nll[0]:.2f} against {nll[1]:.2f}"
    size = f"{rows:,} x 10"
    return Measurement("forest fit, one thread", size, seconds, "NGBoost", peer_seconds, note=note)


def compare_forest_with_extra_trees(rows: int, min_improvement: float) -> Measurement:
    """NGBoost takes minutes at this size."""
    X, y = friedman(rows)
    ours = dt.DifferentiableForestRegressor(
        min_improvement=min_improvement, random_state=0, n_jobs=1
    )
    theirs = ExtraTreesRegressor(min_samples_leaf=3, random_state=0)
    seconds, peer_seconds = fit_seconds(ours, X, y), fit_seconds(theirs, X, y)
    X, y = X[:TEST_ROWS], y[:TEST_ROWS]
    rmse = [np.sqrt(np.mean((model.predict(X) - y) ** 2)) for model in (ours, theirs)]
    return Measurement(
        f"forest fit, min_improvement={min_improvement}",
        f"{rows:,} x 10",
        seconds,
        "scikit-learn extra trees",
        peer_seconds,
        note=f"RMSE {rmse[0]:.3f} against {rmse[1]:.3f}",
    )


def compare_trees_with_softdtree(rows: int) -> Iterator[Measurement]:
    from softdtree import SoftDecisionTreeClassifier, SoftDecisionTreeRegressor

    depth, epochs = 5, 100
    for name, draw, our_kind, their_kind in (
        ("regressor", friedman, dt.DifferentiableTreeRegressor, SoftDecisionTreeRegressor),
        (
            "classifier",
            make_three_classes,
            dt.DifferentiableTreeClassifier,
            SoftDecisionTreeClassifier,
        ),
    ):
        seconds, scores = np.empty((2, DATA_SETS, 2))
        for seed in range(DATA_SETS):
            X, y = draw(rows, seed)
            ours = our_kind(depth=depth, n_epochs=epochs, random_state=0, n_jobs=1)
            # A zero tolerance makes it run every epoch. Its default of 5 rows a batch is slower
            # and, on these problems, less accurate than 64.
            theirs = their_kind(depth, max_epoch=epochs, batch_size=64, tol=0.0, random_seed=0)
            seconds[seed] = [fit_seconds(model, X, y) for model in (ours, theirs)]
            scores[seed] = [model.score(X[:TEST_ROWS], y[:TEST_ROWS]) for model in (ours, theirs)]
        (our_seconds, peer_seconds), (our_score, peer_score) = seconds.mean(0), scores.mean(0)
        measure = "R2" if name == "regressor" else "accuracy"
        note = (
            f"mean {measure} {our_score:.3f} against {peer_score:.3f}; "
            f"higher on {np.greater(*scores.T).sum()} of {DATA_SETS} data sets"
        )
        feature = f"{name} fit, depth {depth}, {epochs} epochs"
        yield Measurement(
            feature, f"{rows:,} x 10", our_seconds, "softdtree", peer_seconds, note=note
        )


def measure_log_losses(name: str) -> Measurement:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    models = {
        "tree": dt.DifferentiableTreeClassifier(random_state=0, n_jobs=1),
        "forest": dt.DifferentiableForestClassifier(random_state=0, n_jobs=1),
        "logistic regression": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "random forest": RandomForestClassifier(random_state=0),
    }
    seconds, losses = {}, []
    for label, model in models.items():
        run = partial(cross_val_predict, model, X, y, cv=folds, method="predict_proba")
        probabilities, seconds[label] = measure_call(run)
        losses.append(f"{label} {log_loss(y, probabilities):.3f}")
    return Measurement(
        f"tree classifier, 5 folds of {name}",
        f"{len(X):,} x {X.shape[1]}",
        seconds["tree"],
        "random forest",
        seconds["random forest"],
        note="log-loss: " + ", ".join(losses),
    )


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    rows = 2000 if large else 500
    yield compare_forest_with_ngboost(rows)
    if large:
        for min_improvement in (0.0, 0.02):
            yield compare_forest_with_extra_trees(100_000, min_improvement)
    yield from compare_trees_with_softdtree(rows)
    for name in ("breast_cancer", "digits") if large else ("iris", "wine"):
        yield measure_log_losses(name)
