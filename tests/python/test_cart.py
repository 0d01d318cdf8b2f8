import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import difftree as dt


def make_data(n, p=3, m=1, seed=0):
    """Inputs on a grid that float32 holds exactly, so scikit-learn sees the same values."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-4096, 4096, (n, p)) / 4096
    y = np.sin(3 * X[:, :1] * np.arange(1, m + 1)) + X[:, -1:] ** 2 + rng.normal(0, 0.1, (n, m))
    return X, y[:, 0] if m == 1 else y


@given(
    seed=st.integers(0, 1000),
    p=st.integers(1, 5),
    m=st.integers(1, 3),
    depth=st.sampled_from([1, 2, 5, None]),
    leaf=st.integers(1, 9),
    weighted=st.booleans(),
)
def test_matches_scikit_learn(seed, p, m, depth, leaf, weighted):
    X, y = make_data(300, p, m, seed)
    weights = np.random.default_rng(seed).choice([0, 0.3, 1, 7], 300) if weighted else None
    actual = dt.CartRegressor(depth, leaf).fit(X, y, weights)
    reference = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=leaf).fit(X, y, weights)
    rows = X if weights is None else X[weights > 0]
    np.testing.assert_allclose(actual.predict(rows), reference.predict(rows), atol=1e-12)
    assert actual.n_binaries_ == reference.get_n_leaves()


def test_large_fit_is_independent_of_thread_count():
    X, y = make_data(90_000)
    one, two = (dt.CartRegressor(5, n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    reference = DecisionTreeRegressor(max_depth=5, min_samples_leaf=5).fit(X, y).tree_
    splits = reference.threshold[reference.children_left >= 0]
    np.testing.assert_array_equal(one.native_model_.tree.thresholds, splits)
    np.testing.assert_array_equal(one.predict(X), two.predict(X))


def test_separates_values_that_float32_or_a_grid_would_merge():
    x = np.array([-1e30, 1.0, np.nextafter(1.0, 2), 1 + 1e-12, 1e30])[[3, 0, 2, 4, 1], None]
    y = np.arange(5.0)
    model = dt.CartRegressor(None, 1).fit(x, y, keep_rows=True)
    np.testing.assert_array_equal(model.predict(x), y)


def test_units_and_offsets_do_not_change_the_splits():
    X, y = make_data(400)
    leaves = dt.CartRegressor(4).fit(X, y).apply(X)
    moved = np.column_stack([np.full(400, 0.1), 1e-12 * X[:, 0], X[:, 1], 1e9 + X[:, 2]])
    model = dt.CartRegressor(4).fit(moved, 1e6 + y / 100, sample_weight=np.full(400, 1e-200))
    np.testing.assert_array_equal(model.apply(moved), leaves)


@pytest.mark.parametrize(
    ("X", "y", "mean"),
    [([[1.0]], [3.0], 3), (np.ones((20, 2)), np.arange(20.0), 9.5), (np.eye(20), [0.1] * 20, 0.1)],
)
def test_unsplittable_data_gives_one_leaf(X, y, mean):
    model = dt.CartRegressor(min_samples_leaf=1).fit(X, y)
    assert model.n_binaries_ == 1
    assert model.predict(X)[0] == mean


def test_intervals_cover_test_rows_for_interpolating_tree():
    X_test, y_test = make_data(3000, seed=99)
    covered = []
    for seed in range(8):
        model = dt.CartRegressor(None, 1).fit(*make_data(400, seed=seed))
        lo, hi = model.predict_interval(X_test, 0.9)
        covered.append(np.mean((lo <= y_test) & (y_test <= hi)))
    assert 0.88 < np.mean(covered) < 0.96


def test_save_and_pickle_round_trip(tmp_path):
    X, y = make_data(200, m=2)
    model = dt.CartRegressor(depth=None).fit(X, y)
    model.save(tmp_path / "cart.json")
    for copy in (dt.load(tmp_path / "cart.json"), pickle.loads(pickle.dumps(model))):
        assert copy.get_params() == model.get_params()
        np.testing.assert_array_equal(copy.predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("name", "value"), [("depth", -1), ("depth", 2.5), ("min_samples_leaf", 0)]
)
def test_invalid_parameter_error_names_parameter(name, value):
    with pytest.raises(ValueError, match=name):
        dt.CartRegressor(**{name: value}).fit(*make_data(20))


def test_passes_estimator_checks():
    check_estimator(dt.CartRegressor(min_samples_leaf=1))
    reason = "min_samples_leaf counts rows, as in scikit-learn's tree"
    expected_failures = {"check_sample_weight_equivalence_on_dense_data": reason}
    check_estimator(dt.CartRegressor(), expected_failed_checks=expected_failures)
