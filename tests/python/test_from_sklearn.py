import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import difftree as dt

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal([300, 0, -5], [20, 1e-3, 1], (150, 3))
Y = np.column_stack([np.sin(X[:, 0] / 10) + 1e3 * X[:, 1], X[:, 2] ** 2])
X_TEST = RNG.normal([300, 0, -5], [60, 3e-3, 3], (300, 3))
NETWORK = MLPRegressor(hidden_layer_sizes=(6, 5), max_iter=3, random_state=0)
LINEAR = clone(NETWORK).set_params(activation="identity")
TREE = DecisionTreeRegressor(max_depth=5, random_state=0)
SCALERS = [
    ["passthrough"],
    [pre.StandardScaler()],
    [pre.StandardScaler(with_mean=False), pre.MaxAbsScaler()],
    [pre.StandardScaler(with_std=False)],
    [make_pipeline(pre.RobustScaler())],
    [pre.MinMaxScaler((-2, 3))],
    [pre.MinMaxScaler(clip=True)],
]


@pytest.mark.parametrize("scalers", SCALERS)
@pytest.mark.parametrize("regressor", [NETWORK, TREE])
@pytest.mark.parametrize("y", [Y, Y[:, 0]])
def test_predictions_agree(scalers, regressor, y):
    original = clone(make_pipeline(*scalers, regressor)).fit(X, y)
    actual = dt.from_sklearn(original).predict(X_TEST)
    np.testing.assert_allclose(actual, original.predict(X_TEST), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("scalers", SCALERS)
def test_routing_matches_on_both_sides_of_every_threshold(scalers):
    original = clone(make_pipeline(*scalers, TREE)).fit(X, Y)
    imported = dt.from_sklearn(original)
    tree = imported.native_model_.tree
    for normal, threshold in zip(tree.normals, tree.thresholds, strict=True):
        edges = (threshold, np.nextafter(threshold, np.inf))
        rows = np.vstack([np.where(normal == 1, edge, X) for edge in edges])
        np.testing.assert_array_equal(
            imported.apply(rows), original[-1].apply(original[:-1].transform(rows))
        )


@pytest.mark.parametrize("regressor", [NETWORK, TREE, LINEAR])
@pytest.mark.parametrize("scaler", [None, pre.StandardScaler(), pre.MinMaxScaler(clip=True)])
def test_scaled_targets_and_feature_names(regressor, scaler, tmp_path):
    table = pd.DataFrame(X, columns=["T", "dose", "pH"])
    inner = make_pipeline(pre.StandardScaler(), regressor)
    original = TransformedTargetRegressor(inner, transformer=scaler).fit(table, Y)
    dt.from_sklearn(original).save(tmp_path / "model.json")
    imported = dt.load(tmp_path / "model.json")
    assert list(imported.feature_names_in_) == ["T", "dose", "pH"]
    np.testing.assert_allclose(imported.predict(table), original.predict(table), rtol=1e-10)


def test_tree_fitted_with_missing_values_matches_on_complete_rows():
    X_missing = np.where(Y[:, 1:] > 30, np.nan, X)
    original = clone(TREE).fit(X_missing, Y[:, 1])
    assert np.isinf(original.tree_.threshold).any()
    np.testing.assert_array_equal(
        dt.from_sklearn(original).predict(X_TEST), original.predict(X_TEST)
    )


@pytest.mark.parametrize(
    ("estimator", "error", "message"),
    [
        (clone(NETWORK).set_params(activation="logistic"), ValueError, "logistic"),
        (make_pipeline(pre.PolynomialFeatures(), TREE), TypeError, "PolynomialFeatures"),
        (TransformedTargetRegressor(TREE, func=np.log, inverse_func=np.exp), TypeError, "Function"),
        (KNeighborsRegressor(), TypeError, "KNeighborsRegressor"),
    ],
)
def test_unsupported_estimator_is_named_in_error(estimator, error, message):
    with pytest.raises(error, match=message):
        dt.from_sklearn(clone(estimator).fit(X, Y[:, 1]))


def test_unfitted_estimator_is_rejected():
    with pytest.raises(NotFittedError):
        dt.from_sklearn(MLPRegressor())
