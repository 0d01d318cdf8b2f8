"""sobolev.sensitivity against closed forms."""

import numpy as np
import pandas as pd
import pytest

import difftree
from difftree.sobolev import sensitivity


@pytest.mark.parametrize("seed", range(3))
def test_affine_model_matches_closed_form(seed):
    rng = np.random.default_rng(seed)
    widths = 10.0 ** rng.uniform(-3, 3, 4)
    slopes = rng.normal(size=(2, 4)) / widths
    model = difftree.from_weights([slopes.T], [np.array([0.0, 1e6])])
    result = sensitivity(model, (np.zeros(4), widths))
    variances = (slopes * widths) ** 2
    np.testing.assert_allclose(result.max_slope, np.abs(slopes))
    np.testing.assert_allclose(result.mean_squared_slope, slopes**2)
    expected = variances / variances.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(result.total_sobol_index, expected, atol=0.01)


def test_interaction_counts_for_both_inputs():
    # |a - b| on the unit square has a variance of 1/18, of which each main effect is 1/180.
    weights = [np.array([[1.0, -1.0], [-1.0, 1.0], [0.0, 0.0]]), np.ones((2, 1))]
    model = difftree.from_weights(weights, [np.zeros(2), np.zeros(1)])
    result = sensitivity(model, (0, 1))
    np.testing.assert_allclose(result.total_sobol_index, [[0.9, 0.9, 0]], atol=0.02)
    single_threaded = sensitivity(model, (0, 1), n_jobs=1)
    np.testing.assert_array_equal(single_threaded.total_sobol_index, result.total_sobol_index)


def test_categorical_and_integer_inputs():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"T": np.linspace(0, 1, 90), "n": rng.integers(1, 4, 90)})
    X["fluid"] = rng.choice(list("abc"), 90)
    y = 3 * X["T"] + 2 * X["n"] + X["fluid"].map({"a": 0, "b": 1, "c": 5})
    model = difftree.fit_surrogate(X, y, binaries=0, random_state=0)
    result = sensitivity(model)
    variances = np.array([9 / 12, np.var([2, 4, 6]), np.var([0, 1, 5])])
    np.testing.assert_allclose(result.total_sobol_index[0], variances / variances.sum(), atol=0.01)
    np.testing.assert_allclose(result.max_slope[0], [3, 2, 5], rtol=1e-3)
    np.testing.assert_allclose(result.mean_squared_slope[0], [9, 4, 14], rtol=0.02)
    assert [line.split()[0] for line in str(result).splitlines()[2:]] == ["fluid", "n", "T"]
    fixed = sensitivity(model, {"fluid": "b", "n": 2})
    np.testing.assert_allclose(fixed.total_sobol_index[0], [1, 0, 0], atol=0.01)


def test_jump_counts_in_the_index_but_not_in_the_slope():
    X = np.random.default_rng(0).random((100, 2))
    result = sensitivity(difftree.CartRegressor(depth=1).fit(X, X[:, 1] > 0.5))
    np.testing.assert_allclose(result.total_sobol_index, [[0, 1]], atol=0.02)
    assert not result.max_slope.any()


def test_invalid_arguments_are_named():
    model = difftree.from_weights([np.ones((2, 1))], [np.zeros(1)])
    with pytest.raises(ValueError, match="bounds are required for input 'x0'"):
        sensitivity(model)
    with pytest.raises(ValueError, match="n_samples"):
        sensitivity(model, (0, 1), n_samples=0)
