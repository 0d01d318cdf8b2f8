"""Categorical and integer inputs in fit_surrogate, predictions, the data domain and certify."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

import difftree

SLOPES = {"R134a": 1.0, "R290": -3.0, "R717": 2.0}


def sample_runs(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "T": rng.uniform(0, 1, row_count),
            "fluid": rng.choice(list(SLOPES), row_count),
            "stages": rng.integers(1, 4, row_count),
            "is_cooled": rng.random(row_count) < 0.5,
        }
    )
    return X, (X["fluid"].map(SLOPES) * X["T"] + 0.5 * X["stages"] - X["is_cooled"]).rename("y")


def fit_affine(X, y, **options):
    return difftree.fit_surrogate(X, y, binaries=0, random_state=0, **options)


@pytest.fixture(scope="module")
def model():
    return difftree.fit_surrogate(*sample_runs(200), binaries=6, random_state=0)


def test_fit_infers_types_and_predicts_new_rows(model):
    assert model.categories_ == {"fluid": list(SLOPES), "is_cooled": [False, True]}
    assert model.integer_inputs_ == ["stages"]
    X, y = sample_runs(500, seed=1)
    assert np.sqrt(np.mean((model.predict(X) - y) ** 2)) < 0.03
    assert model.in_domain(X).mean() > 0.95


def test_every_container_gives_the_same_prediction(model):
    X = sample_runs(5, seed=1)[0]
    expected = model.predict(X)
    for rows in (
        X[X.columns[::-1]],
        X.astype({"fluid": "category"}),
        X.astype({"fluid": "string", "is_cooled": "boolean", "stages": "Int64"}),
        X.to_numpy(),
        X.to_numpy().tolist(),
        X.to_numpy().astype(str),
        X.to_dict("list"),
        X.to_dict("records"),
    ):
        np.testing.assert_array_equal(model.predict(rows), expected)
    assert model.predict(X.iloc[0]) == model.predict(X.iloc[0].to_dict()) == expected[:1]


@pytest.mark.parametrize("method", ["predict", "predict_interval", "predict_failure", "in_domain"])
def test_unseen_or_missing_label_is_named(model, method):
    X = sample_runs(4)[0]
    with pytest.raises(ValueError, match=r"row 2: the input 'fluid' has no level 'R32'"):
        getattr(model, method)(X.assign(fluid=["R290", "R290", "R32", "R717"]))
    with pytest.raises(ValueError, match="'fluid' is missing at row 1"):
        getattr(model, method)(X.assign(fluid=["R290", None, "R290", "R717"]))


def test_jacobian_matches_finite_differences(model):
    X = sample_runs(50, seed=1)[0]
    jacobian = model.predict_jacobian(X)
    for j, name in ((0, "T"), (2, "stages")):
        expected = (model.predict(X.assign(**{name: X[name] + 1e-7})) - model.predict(X)) / 1e-7
        np.testing.assert_allclose(jacobian[:, j], expected, atol=1e-5)
    assert not jacobian[:, [1, 3]].any()


@pytest.mark.parametrize(
    "labels",
    [[3, 10, 2**60 + 1], [0.5, 1.0, 2.0], ["1", "a=b", "é,\"'"], [1, 2, "none"], [False, True]],
    ids=str,
)
def test_labels_keep_their_type_in_the_model_file(labels):
    column = pd.Series(labels * 4, dtype=object)
    y = np.tile(np.arange(len(labels)) % 2, 4)
    fitted = fit_affine(pd.DataFrame({"code": column}), y, categorical="code")
    loaded = pickle.loads(pickle.dumps(fitted))
    assert [(type(label), label) for label in loaded.categories_["code"]] == [
        (type(label), label) for label in labels
    ]
    np.testing.assert_allclose(loaded.predict({"code": column}), y, atol=1e-2)


def test_numeric_codes_are_labels_in_an_array():
    X = np.tile([[1.0], [2.0], [3.0]], (5, 1))
    y = np.tile([0.0, 5.0, 1.0], 5)
    fitted = fit_affine(X, y, categorical=[0])
    np.testing.assert_allclose(fitted.predict(X), y, atol=1e-2)
    with pytest.raises(ValueError, match=r"has no level '0.0'"):
        fitted.predict(np.zeros((1, 1)))


def test_integer_inference_and_its_override():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"few": np.arange(84) % 20, "many": rng.permutation(84) % 21})
    X["gaps"] = 2 * rng.integers(0, 3, 84)
    y = X.sum(axis=1)
    assert fit_affine(X, y).integer_inputs_ == ["few"]
    assert fit_affine(X, y, integer=[]).integer_inputs_ == []
    assert fit_affine(X, y, integer=["gaps", 1]).integer_inputs_ == ["many", "gaps"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"categorical": []}, "'fluid' is not numeric"),
        ({}, {"categorical": ["gas"]}, "categorical: X has no column 'gas'"),
        ({}, {"integer": ["T"]}, "the integer input 'T' is 0.6"),
        ({}, {"integer": ["fluid"]}, "'fluid' is both integer and categorical"),
        ({}, {"dydx": np.zeros((30, 4))}, "dydx requires numeric inputs.*'fluid'"),
        ({"T": [*map(str, range(29)), "hot"]}, {}, "'T' holds numbers, but 'hot' at row 29"),
        ({"id": [f"run {i}" for i in range(30)]}, {}, "'id' has a different label in every row"),
        ({"fluid": ["a", "b", np.nan] * 10}, {}, "'fluid' is missing at row 2"),
        ({"fluid": [1, "1", "a", "b", "c"] * 6}, {}, "'fluid' has two levels spelled '1'"),
    ],
)
def test_invalid_column_is_named(columns, options, message):
    X, y = sample_runs(30)
    with pytest.raises(ValueError, match=message):
        fit_affine(X.assign(**columns), y, **options)


def test_level_limits():
    labels = np.array([f"L{i}" for i in range(1001)] * 2)
    with pytest.raises(ValueError, match="'a' has 1001 levels; it must have between 1 and 1000"):
        fit_affine(pd.DataFrame({"a": labels}), np.zeros(2002))
    with pytest.raises(ValueError, match=r"2700 numeric inputs and levels.*the limit is 2000"):
        fit_affine(pd.DataFrame(dict.fromkeys("abc", np.tile(labels[:900], 2))), np.zeros(1800))


def test_other_operations_refuse_categorical_inputs_by_name(model):
    X, y = sample_runs(30)
    with pytest.raises(ValueError, match=r"'fluid' is not numeric.*fit_surrogate"):
        difftree.HingeRegressor().fit(X, y)
    with pytest.raises(ValueError, match=r"leaf_polytopes requires numeric inputs.*'fluid'"):
        difftree.export.leaf_polytopes(model)
    with pytest.raises(ValueError, match=r"seminorms requires bounds that fix.*'fluid'"):
        difftree.sobolev.seminorms(model)


def test_weak_derivative_at_fixed_levels(model):
    bounds = {"fluid": "R290", "is_cooled": True, "T": 0.5}
    derivative = difftree.sobolev.weak_derivative(model, bounds)
    assert np.median(derivative.slopes) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_certificate_is_the_maximum_over_levels(seed):
    X = sample_runs(120, seed)[0].drop(columns="stages")
    y = np.sin(3 * X["T"] * X["fluid"].map(SLOPES)) * (1 + X["is_cooled"])
    fitted = difftree.fit_surrogate(X, y, binaries=5, random_state=seed)
    certificate = difftree.certify(fitted)
    slices = [
        difftree.certify(fitted, {"fluid": fluid, "is_cooled": is_cooled})
        for fluid, is_cooled in itertools.product(SLOPES, [False, True])
    ]
    assert certificate.exact
    expected = max(each.slope_between_jumps for each in slices)
    assert certificate.slope_between_jumps == pytest.approx(expected, rel=1e-9)
    assert np.abs(fitted.predict_jacobian(X)).max() <= expected * (1 + 1e-9)
    assert certificate.witness[1] in SLOPES
    assert f"'fluid' = '{certificate.witness[1]}'" in certificate.statement or np.isinf(
        certificate.lipschitz_lower
    )
    if not certificate.max_jump.any():
        slope = np.abs(fitted.predict_jacobian([certificate.witness])).max()
        assert slope == pytest.approx(certificate.lipschitz_lower, rel=1e-6)
    interrupted = difftree.certify(fitted, time_limit=0)
    assert interrupted.timed_out
    assert interrupted.lipschitz_upper >= expected


def test_many_levels_share_strength():
    rng = np.random.default_rng(0)
    offsets = rng.normal(size=120)

    def sample_levels(levels):
        x = rng.uniform(-1, 1, len(levels))
        y = np.sin(3 * x) + offsets[levels] * (1 + 0.5 * x) + 0.1 * rng.normal(size=len(x))
        return pd.DataFrame({"x": x, "site": [f"site {level}" for level in levels]}), y

    fitted = difftree.fit_surrogate(*sample_levels(np.arange(600) % 120), 8, random_state=0)
    X, y = sample_levels(rng.integers(120, size=2000))
    fitted = pickle.loads(pickle.dumps(fitted))
    rmse = np.sqrt(np.mean((fitted.predict(X) - y) ** 2))
    assert rmse < 0.17  # The noise is 0.1, and a line for each level gives over 0.5.
    assert 0.7 < fitted.held_out_rmse_[0] / rmse < 1.5
    lower, upper = fitted.predict_interval(X)
    assert np.mean((lower <= y) & (y <= upper)) > 0.83
    assert fitted.in_domain(X).mean() > 0.95


def test_rare_level_with_extreme_output_is_not_an_outlier():
    X, y = sample_runs(300)
    X.loc[:1, "fluid"], y[:2] = "R744", 40.0
    y[5] = -999.0
    with pytest.warns(difftree.OutlierWarning):
        fitted = fit_affine(X, y)
    assert [cell["row"] for cell in fitted.outliers_] == [5]
    assert fitted.predict(X[:2]).min() > 30


def test_domain_keeps_unobserved_combinations_unless_confounded():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.choice(list("pqr"), 200), "b": rng.choice(list("xyz"), 200)})
    X["T"] = rng.random(200)
    X = X[(X["a"] != "p") | (X["b"] != "x")]
    point = {"a": "p", "b": "x", "T": 0.5}
    assert fit_affine(X, X["T"]).in_domain(point)[0]
    X = X[(X["a"] == "p") == (X["b"] == "y")]
    fitted = fit_affine(X, X["T"])
    assert not fitted.in_domain(point)[0]
    assert fitted.in_domain(X).all()


def test_domain_follows_the_range_of_each_level():
    X, y = sample_runs(300)
    X["T"] = np.where(X["fluid"] == "R290", 0.4 * X["T"], X["T"])
    fitted = fit_affine(X, y)
    assert fitted.in_domain(X).all()
    points = {"T": 0.7, "fluid": ["R290", "R717"], "stages": 2, "is_cooled": True}
    assert fitted.in_domain(points).tolist() == [False, True]


def test_numeric_regimes_hold_at_every_level():
    X, y = sample_runs(200)
    X["T"] = np.where(X["T"] < 0.5, X["T"], X["T"] + 3)
    fitted = fit_affine(X, X["T"] + X["is_cooled"] + 0.01 * np.sin(100 * y))
    assert fitted.in_domain(X).all()
    assert not fitted.in_domain(X.assign(T=2.0)).any()
    assert fitted.in_domain(X.assign(fluid="R290", is_cooled=True)).all()
