"""Describe scikit-learn's forests, gradient boosters and tree classifiers as a ForeignEnsemble."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from .. import _core

#: By the class name of a loss's link: ours, and the factor on the raw prediction.
_LINKS = {
    "IdentityLink": (_core.OutputLink.identity, 1.0),
    "LogLink": (_core.OutputLink.exponential, 1.0),
    "LogitLink": (_core.OutputLink.logistic, 1.0),
    "HalfLogitLink": (_core.OutputLink.logistic, 2.0),
}


def append_tree(
    ensemble: _core.ForeignEnsemble,
    children: tuple[Any, Any],
    columns: Any,
    thresholds: Any,
    values: Any,
    left_codes: list[Any] | None = None,
    first_output: int = 0,
) -> None:
    """Append a tree from arrays over its nodes; `values` is (nodes, outputs)."""
    left, right, columns = (np.ascontiguousarray(x, dtype=np.int64) for x in (*children, columns))
    thresholds, values = (np.ascontiguousarray(x, dtype=float) for x in (thresholds, values))
    ensemble.append_tree(first_output, left, right, columns, thresholds, values, left_codes or [])


def _append_decision_tree(ensemble: _core.ForeignEnsemble, estimator: Any) -> None:
    tree = estimator.tree_
    values = tree.value[:, :, 1 if is_classifier(estimator) else 0]
    children = (tree.children_left, tree.children_right)
    append_tree(ensemble, children, tree.feature, tree.threshold, values)


def _read_forest(estimator: Any) -> _core.ForeignEnsemble:
    members = getattr(estimator, "estimators_", [estimator])
    ensemble = _core.ForeignEnsemble(
        estimator.n_features_in_,
        _core.Float32Rounding.after_last_step,
        np.zeros(estimator.n_outputs_),
        1 / len(members),
        _core.OutputLink.identity,
    )
    for member in members:
        _append_decision_tree(ensemble, member)
    return ensemble


def _read_gradient_booster(estimator: Any) -> _core.ForeignEnsemble:
    from sklearn.dummy import DummyClassifier, DummyRegressor

    init = estimator.init_
    is_dummy = type(init) in (DummyClassifier, DummyRegressor)
    if not isinstance(init, str) and not (is_dummy and init.strategy != "stratified"):
        raise ValueError(f"estimator: cannot import init={init!r}, which is not a constant")
    link, factor = _LINKS[type(estimator._loss.link).__name__]
    base_scores = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_)))[0]
    ensemble = _core.ForeignEnsemble(
        estimator.n_features_in_,
        _core.Float32Rounding.after_last_step,
        factor * base_scores,
        factor * estimator.learning_rate,
        link,
    )
    for member in estimator.estimators_[:, 0]:
        _append_decision_tree(ensemble, member)
    return ensemble


def _list_set_bits(words: Any) -> list[int]:
    bits = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")
    return np.flatnonzero(bits).tolist()


def _read_histogram_booster(estimator: Any) -> _core.ForeignEnsemble:
    link, _ = _LINKS[type(estimator._loss.link).__name__]
    ensemble = _core.ForeignEnsemble(
        estimator.n_features_in_,
        _core.Float32Rounding.never,
        estimator._baseline_prediction.ravel(),
        1.0,
        link,
    )
    input_indices = np.arange(estimator.n_features_in_)
    if estimator.is_categorical_ is not None:
        # The estimator encodes its categorical columns, and moves them to the front.
        input_indices = np.argsort(~estimator.is_categorical_, kind="stable")
        categories = estimator._preprocessor.named_transformers_["encoder"].categories_
        ensemble.unassigned_labels = [
            [label for label in labels.tolist() if label is not None and label == label]
            for labels in categories
        ]
        ensemble.assign_labels(input_indices[: len(categories)].tolist())
    for (predictor,) in estimator._predictors:
        nodes, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets
        left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64))
        left_codes = [
            _list_set_bits(bitsets[index]) if is_categorical else None
            for is_categorical, index in nodes[["is_categorical", "bitset_idx"]].tolist()
        ]
        columns = input_indices[nodes["feature_idx"]]
        values = nodes["value"][:, None]
        children = (left, nodes["right"])
        append_tree(ensemble, children, columns, nodes["num_threshold"], values, left_codes)
    return ensemble


def _find_reader(estimator: Any) -> Any:
    from sklearn import ensemble, tree

    for family, read in (
        ("RandomForest", _read_forest),
        ("ExtraTrees", _read_forest),
        ("GradientBoosting", _read_gradient_booster),
        ("HistGradientBoosting", _read_histogram_booster),
    ):
        kinds = tuple(getattr(ensemble, family + task) for task in ("Regressor", "Classifier"))
        if isinstance(estimator, kinds):
            return read
    return _read_forest if isinstance(estimator, tree.DecisionTreeClassifier) else None


def is_sklearn_ensemble(estimator: Any) -> bool:
    return _find_reader(estimator) is not None


def read_sklearn_ensemble(estimator: Any) -> _core.ForeignEnsemble:
    """A classifier must be binary, and gives the probability of its second class."""
    check_is_fitted(estimator)
    if is_classifier(estimator):
        is_multi_output = getattr(estimator, "n_outputs_", 1) > 1
        for classes in estimator.classes_ if is_multi_output else [estimator.classes_]:
            if len(classes) != 2:
                raise ValueError(
                    f"estimator: only a binary classifier can be imported, but this "
                    f"{type(estimator).__name__} has {len(classes)} classes"
                )
    ensemble = _find_reader(estimator)(estimator)
    ensemble.column_names = [str(name) for name in getattr(estimator, "feature_names_in_", [])]
    return ensemble
