"""Import fitted scikit-learn estimators, with the pipelines around them."""

from __future__ import annotations

import itertools
import warnings
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from .. import _core
from .._arguments import Array
from .._base import FittedModel, get_native_model
from .._estimators.crisp import CrispModel
from .sklearn_pipelines import (
    Steps,
    TracedTable,
    flatten_pipeline,
    has_sparse_output,
    list_scaler_steps,
    to_native_steps,
    trace_table,
)
from .training_rows import wrap_imported_model
from .tree_ensembles import import_ensemble, is_tree_ensemble, read_ensemble

__all__ = ["from_sklearn"]

_INVERSE_STEP = {"add": "subtract", "subtract": "add", "multiply": "divide", "divide": "multiply"}
_LINK_BY_ACTIVATION = {
    "identity": _core.OutputLink.identity,
    "exp": _core.OutputLink.exponential,
    "logistic": _core.OutputLink.logistic,
}


@dataclass(frozen=True)
class _DenseLayers:
    """Weights (fan_in, fan_out) and biases, with an optional ReLU between them."""

    layers: list[tuple[Array, Any]]
    has_relu: bool
    link: _core.OutputLink


def _unwrap_estimator(estimator: Any) -> tuple[list[Any], Any, Steps]:
    """The transformers of the inputs, the final estimator, and the steps on its outputs."""
    from sklearn.compose import TransformedTargetRegressor

    *transformers, final = flatten_pipeline(estimator) or [estimator]
    if not isinstance(final, TransformedTargetRegressor):
        return transformers, final, []
    check_is_fitted(final)
    inner_transformers, inner, output_steps = _unwrap_estimator(final.regressor_)
    forward = [
        step
        for scaler in flatten_pipeline(final.transformer_)
        for step in list_scaler_steps(scaler)
    ]
    # inverse_transform does not clip.
    output_steps += [
        (_INVERSE_STEP[name], values) for name, values in reversed(forward) if name in _INVERSE_STEP
    ]
    return transformers + inner_transformers, inner, output_steps


def _require_binary_classifier(classifier: Any) -> None:
    name = type(classifier).__name__
    if len(classifier.classes_) != 2 or getattr(classifier, "n_outputs_", 1) != 1:
        raise ValueError(f"estimator: the {name} must have two classes and one target")
    if not hasattr(classifier, "predict_proba"):
        raise TypeError(f"estimator: this {name} has no predict_proba")


def _read_perceptron(network: Any) -> _DenseLayers:
    if network.activation not in ("relu", "identity"):
        raise ValueError(
            f"estimator: the activation {network.activation!r} is not piecewise linear; "
            "only 'relu' and 'identity' can be imported"
        )
    layers = list(zip(network.coefs_, network.intercepts_, strict=True))
    link = _LINK_BY_ACTIVATION[network.out_activation_]
    return _DenseLayers(layers, network.activation == "relu", link)


def _is_linear_model(estimator: Any) -> bool:
    from sklearn.svm import LinearSVR

    return isinstance(estimator, LinearSVR) or any(
        kind.__module__.startswith("sklearn.linear_model") for kind in type(estimator).__mro__
    )


def _read_linear_model(estimator: Any) -> _DenseLayers:
    """The link is the one that reproduces the estimator's own predictions."""
    name = type(estimator).__name__
    if not hasattr(estimator, "coef_"):
        raise TypeError(f"estimator: this {name} has no coef_")
    coefficients = estimator.coef_
    coefficients = coefficients.toarray() if hasattr(coefficients, "toarray") else coefficients
    weights = np.array(coefficients, dtype=float, ndmin=2).T
    bias = np.broadcast_to(np.ravel(estimator.intercept_), weights.shape[1]).astype(float)
    # Rows at which the first output's score is small, so that no link saturates.
    scores = np.array([-1.5, 0.5, 2.0])
    probe = np.outer(scores - bias[0], np.linalg.pinv(weights[:, :1]))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        is_probability = is_classifier(estimator)
        values = (
            estimator.predict_proba(probe)[:, 1] if is_probability else estimator.predict(probe)
        )
    expected = np.reshape(values, (len(probe), -1))[:, 0]
    for link in _LINK_BY_ACTIVATION.values():
        candidate = _DenseLayers([(weights, bias)], False, link)
        native = _import_layers(candidate, trace_table([], [], len(weights)), [])
        actual = _core.predict(native, probe, None, 1)[:, 0]
        if np.allclose(actual, expected, rtol=1e-5, atol=1e-9 * abs(bias[0])):
            return candidate
    raise ValueError(
        f"estimator: the prediction of this {name} is not its linear function, nor the exponential "
        "or logistic function of that"
    )


def _build_columns(builder: _core.NetworkBuilder, table: TracedTable, offsets: list[int]) -> Any:
    """Columns with the same kinds of step form one group, so that clipping adds one layer."""
    features, groups = builder.inputs(), defaultdict(list)
    for index, column in enumerate(table.columns):
        groups[tuple(name for name, _ in column.steps)].append(index)
    parts = []
    for kinds, indices in groups.items():
        columns, sources = [table.columns[index] for index in indices], []
        for column in columns:
            own = builder.select(features, range(offsets[column.input], offsets[column.input + 1]))
            weights = list(column.level_values.values()) if column.level_values else [1.0]
            sources.append(builder.multiply(own, np.array(weights, dtype=float)[:, None]))
        values = builder.concatenate(sources)
        steps = [(kind, [column.steps[i][1] for column in columns]) for i, kind in enumerate(kinds)]
        for step in to_native_steps(steps):
            values = builder.apply(values, step)
        parts.append(values)
    order = np.argsort(list(itertools.chain(*groups.values())))
    return builder.select(builder.concatenate(parts), order.tolist())


def _import_layers(network: _DenseLayers, table: TracedTable, output_steps: Steps) -> _core.Model:
    if output_steps and network.link != _core.OutputLink.identity:
        raise ValueError(
            f"estimator: cannot import a transformed target with the {network.link.name} link"
        )
    sizes = (len(table.levels.get(j, [None])) for j in range(table.input_count))
    offsets = [0, *itertools.accumulate(sizes)]
    builder = _core.NetworkBuilder(offsets[-1])
    values = _build_columns(builder, table, offsets)
    for index, (weights, bias) in enumerate(network.layers):
        if index > 0 and network.has_relu:
            values = builder.relu(values)
        values = builder.multiply(values, np.asarray(weights, dtype=float))
        values = builder.apply(values, *to_native_steps([("add", bias)]))
    for step in to_native_steps(output_steps):
        values = builder.apply(values, step)
    columns = _core.ForeignColumns(table.names, True)
    columns.categoricals, columns.link = table.list_categoricals(), network.link
    return builder.finish(values, columns)


def _import_tree(regressor: Any, preprocessing: _core.Preprocessing) -> _core.Model:
    tree = regressor.tree_
    arrays = _core.Float32Tree(
        tree.n_features,
        tree.children_left.tolist(),
        tree.children_right.tolist(),
        tree.feature.tolist(),
        np.ascontiguousarray(tree.threshold),
        tree.value[:, :, 0],
    )
    return _core.import_float32_tree(arrays, preprocessing)


def from_sklearn(estimator: Any, X: Any = None) -> CrispModel:
    """Import a fitted linear model, perceptron, tree or tree ensemble, or a `Pipeline` that ends
    in one.

    A binary classifier becomes the probability of its second class; for a
    `DifferentiableTreeClassifier`, under crisp routing. The result takes the pipeline's own
    inputs, with their names and labels. The training rows `X` give it a box and a data domain;
    without them, it needs `bounds`.
    """
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.tree import DecisionTreeRegressor

    if isinstance(estimator, FittedModel) and is_classifier(estimator):
        native = get_native_model(estimator)
        _require_binary_classifier(estimator)
        return wrap_imported_model(_core.import_class_probability(native, 1), X)
    transformers, final, output_steps = _unwrap_estimator(estimator)
    is_ensemble = is_tree_ensemble(final)
    if is_ensemble and not transformers and not output_steps:
        return import_ensemble(read_ensemble(final), X)
    is_perceptron = isinstance(final, MLPRegressor | MLPClassifier)
    is_tree = isinstance(final, DecisionTreeRegressor)
    if not (is_ensemble or is_perceptron or is_tree or _is_linear_model(final)):
        raise TypeError(
            "estimator must be a linear model, an MLPRegressor or MLPClassifier, a decision tree "
            f"or a tree ensemble, not {type(final).__name__}"
        )
    check_is_fitted(final)
    fitted_steps = [step for step in [*transformers, final] if hasattr(step, "n_features_in_")]
    names = [str(name) for name in getattr(fitted_steps[0], "feature_names_in_", [])]
    table = trace_table(transformers, names, fitted_steps[0].n_features_in_)
    if is_ensemble:
        if type(final).__module__.startswith("xgboost") and has_sparse_output(transformers):
            raise ValueError(
                "estimator: XGBoost reads the zeros of a sparse matrix as missing values; fit the "
                "pipeline with sparse_threshold=0 or sparse_output=False"
            )
        preprocessing = table.make_preprocessing(output_steps)
        model = _core.import_tree_ensemble(read_ensemble(final), preprocessing)
    elif is_tree:
        model = _import_tree(final, table.make_preprocessing(output_steps))
    else:
        if is_classifier(final):
            _require_binary_classifier(final)
        layers = _read_perceptron(final) if is_perceptron else _read_linear_model(final)
        model = _import_layers(layers, table, output_steps)
    return wrap_imported_model(model, X)
