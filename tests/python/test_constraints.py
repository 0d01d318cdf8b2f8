"""Constrained fits, checked by sampling `predict` and by SciPy, without the library's verifier."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import isotonic_regression

import difftree as dt

pytestmark = pytest.mark.filterwarnings("ignore::difftree.ConstraintWarning")

TOLERANCE = 1e-8


def fit_tree(X, y, constraints, **options):
    tree = dt.DifferentiableTreeRegressor(
        2, n_epochs=10, leaf_type="affine", random_state=0, **options
    )
    return tree.fit(X, y).harden(X, y, constraints=constraints)


FITTERS = {
    "surrogate": lambda X, y, c: dt.fit_surrogate(X, y, 8, constraints=c, random_state=0),
    "hinges": lambda X, y, c: dt.HingeRegressor(4, constraints=c, random_state=0).fit(X, y),
    "smooth hinges": lambda X, y, c: dt.HingeRegressor(3, 1, constraints=c, random_state=0).fit(
        X, y
    ),
    "network": lambda X, y, c: dt.ReluNetworkRegressor((3, 3), constraints=c, random_state=0).fit(
        X, y
    ),
    "tree": fit_tree,
    "continuous tree": lambda X, y, c: fit_tree(X, y, c, continuous=True),
    "smooth tree": lambda X, y, c: fit_tree(
        X, y, c, continuous=True, tied_splits=True, smoothness=1
    ),
    "smoother": lambda X, y, c: dt.SobolevSmoother("h2", n_knots=30, constraints=c).fit(X, y),
}


def sample_box(model, seed=0):
    unit = np.random.default_rng(seed).uniform(-0.1, 1.1, (4000, model.n_features_in_))
    return model.x_min_ + unit.clip(0, 1) * (model.x_max_ - model.x_min_)


def predict_matrix(model, X):
    return model.predict(X).reshape(len(X), -1)


def measure_slope_violation(model, output, column, lo=-np.inf, hi=np.inf):
    """The largest amount by which a change of the output leaves [lo, hi] times the step."""
    start, violations = sample_box(model), []
    for fraction in (1e-3, 0.2):
        end = start.copy()
        end[:, column] += fraction * (model.x_max_[column] - start[:, column])
        step = end[:, column] - start[:, column]
        change = (predict_matrix(model, end) - predict_matrix(model, start))[step > 0, output]
        step = step[step > 0]
        violations += [np.max(lo * step - change), np.max(change - hi * step)]
    return max(violations)


def measure_convexity_violation(model, output, sign=1):
    a, far = sample_box(model), sample_box(model, 1)
    violations = []
    for b in (far, a + 0.02 * (far - a)):
        chord = (predict_matrix(model, a) + predict_matrix(model, b)) / 2
        violations.append(np.max(sign * (predict_matrix(model, (a + b) / 2) - chord)[:, output]))
    return max(violations)


def draw_constraints(rng, input_count):
    """Texts with their checks. An affine function satisfies all of them strictly in [1, 2]^p."""
    slopes = rng.normal(size=(2, input_count))
    drawn = []
    for kind in rng.choice(6, size=rng.integers(1, 4), replace=False):
        k, j, sign = rng.integers(2), rng.integers(input_count), rng.choice([-1, 1])
        slope = slopes[k, j]
        if kind == 0:
            limits = (0, np.inf) if slope > 0 else (-np.inf, 0)
            text = f"dy{k}/dx{j} {'>=' if slope > 0 else '<='} 0"
            drawn.append((text, lambda m, a=(k, j, *limits): measure_slope_violation(m, *a)))
        elif kind == 1:
            limits = (slope - 0.5, slope + 0.5)
            text = f"{limits[0]} <= dy{k}/dx{j} <= {limits[1]}"
            drawn.append((text, lambda m, a=(k, j, *limits): measure_slope_violation(m, *a)))
        elif kind == 2:
            text = f"{'convex' if sign > 0 else 'concave'}(y{k})"
            drawn.append((text, lambda m, a=(k, sign): measure_convexity_violation(m, *a)))
        else:
            weights = (
                np.ones(2)
                if kind == 3
                else sign * np.eye(2)[k]
                if kind == 4
                else rng.normal(size=2)
            )
            inputs = weights @ slopes
            terms = [f"{weights[i]}*y{i}" for i in range(2)]
            terms += [f"{-weight}*x{i}" for i, weight in enumerate(inputs)]

            def check(model, weights=weights, inputs=inputs, is_equality=kind == 3):
                X = sample_box(model)
                excess = predict_matrix(model, X) @ weights - X @ inputs
                return np.abs(excess).max() if is_equality else excess.max() - 0.1

            drawn.append((" + ".join(terms) + (" == 0" if kind == 3 else " <= 0.1"), check))
    return slopes, drawn


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", FITTERS)
def test_random_constraints_hold_after_saving(name, seed, tmp_path):
    rng = np.random.default_rng([seed, list(FITTERS).index(name)])
    input_count = 1 if name == "smoother" else rng.integers(1, 4)
    slopes, drawn = draw_constraints(rng, input_count)
    X = rng.uniform(1, 2, (rng.integers(30, 120), input_count))
    y = X @ slopes.T + 0.4 * np.sin(X @ rng.normal(0, 4, (input_count, 2)))
    y += 0.03 * rng.normal(size=y.shape)
    texts = [text for text, _ in drawn]
    FITTERS[name](X, y, texts).save(tmp_path / "model.json")
    model = dt.load(tmp_path / "model.json")
    assert model.constraint_report_["constraints"] == texts
    for text, check in drawn:
        assert check(model) < TOLERANCE, text
    assert dt.verify_constraints(model).status == "holds"


@pytest.mark.parametrize("name", FITTERS)
def test_five_rows_reach_no_lower_error_than_the_constraint_allows(name):
    X, y = np.arange(5.0)[:, None], np.array([0.0, 2, 1, 3, 4])
    monotone, convex = FITTERS[name](X, y, ["dy0/dx0 >= 0"]), FITTERS[name](X, y, ["convex(y0)"])
    assert measure_slope_violation(monotone, 0, 0, lo=0) < TOLERANCE
    assert measure_convexity_violation(convex, 0) < TOLERANCE
    assert np.sum((monotone.predict(X) - y) ** 2) > 0.5 - TOLERANCE
    assert np.sum((convex.predict(X) - y) ** 2) > 1.542857


def test_unpenalized_smoother_equals_isotonic_regression():
    X = np.arange(40.0)[:, None]
    y = np.sqrt(X[:, 0]) + np.random.default_rng(0).normal(size=40)
    model = dt.SobolevSmoother(weight=1e-9, n_knots=40, constraints="dy0/dx0 >= 0").fit(X, y)
    np.testing.assert_allclose(model.predict(X), isotonic_regression(y).x, atol=1e-6)


@pytest.mark.parametrize(
    "conflict",
    [
        ["y0 >= 2", "y0 <= 1"],
        ["dy0/dx0 >= 5", "0 <= y0 <= 1"],
        ["y0 + y1 == x0", "dy0/dx1 >= 1", "dy1/dx1 >= 0"],
    ],
)
def test_contradiction_names_only_its_constraints(conflict):
    X = np.random.default_rng(0).uniform(size=(30, 2))
    with pytest.raises(ValueError, match="contradict") as error:
        dt.fit_surrogate(X, X, constraints=["y0 <= 50", *conflict, "convex(y0)"])
    assert all(text in str(error.value) for text in conflict)
    assert "50" not in str(error.value)
    assert "convex" not in str(error.value)


def test_rows_that_break_a_constraint_are_reported():
    X = np.linspace(0, 1, 60)[:, None]
    with pytest.warns(dt.ConstraintWarning, match=r"row 59 misses 'y0 <= 0\.5'"):
        model = dt.fit_surrogate(X, X[:, 0], 8, constraints=["y0 <= 0.5"], random_state=0)
    np.testing.assert_allclose(model.predict(X), np.minimum(X[:, 0], 0.5), atol=1e-4)
    report = model.constraint_report_
    assert report["worst_rows"][0] == {"row": 59, "constraint": "y0 <= 0.5", "violation": 0.5}
    assert report["unconstrained_rmse"][0] < 1e-3 < 0.15 < report["rmse"][0]
    assert model.held_out_rmse_ > 0.1


def test_balance_with_a_feed_of_zero_keeps_its_accuracy():
    feed, rate = (
        grid.ravel() for grid in np.meshgrid(np.linspace(0, 2, 12), np.linspace(0, 3, 12))
    )
    X = pd.DataFrame({"feed": feed, "rate": rate})
    y = pd.DataFrame({"A": feed * np.exp(-rate), "B": feed * (1 - np.exp(-rate))})
    constraints = ["A + B == feed", "A >= 0", "B >= 0"]
    model = dt.fit_surrogate(X, y, 16, constraints=constraints, random_state=0)
    points = sample_box(model)
    predicted = model.predict(points)
    assert predicted.min() > -TOLERANCE
    np.testing.assert_allclose(predicted.sum(1), points[:, 0], atol=TOLERANCE)
    assert model.score(X, y) > 0.99


def test_fixed_slope_removes_an_input_from_one_output():
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    y = np.column_stack([X[:, 0] ** 2 + 0.02 * X[:, 1], np.abs(X[:, 1])])
    model = dt.fit_surrogate(X, y, 12, constraints=["dy0/dx1 == 0"], random_state=0)
    assert measure_slope_violation(model, 0, 1, 0, 0) < TOLERANCE
    assert model.score(X, y) > 0.98


@pytest.mark.parametrize("sign", [1, -1])
def test_curved_fit_of_a_quadratic_is_more_accurate_than_one_layer(sign):
    rng = np.random.default_rng(0)
    X, X_test = (rng.uniform(-1, 1, (count, 2)) for count in (300, 4000))
    y, expected = (sign * np.sum(points**2, axis=1) for points in (X, 0.95 * X_test))
    constraints = ["convex(y0)" if sign > 0 else "concave(y0)"]
    model = dt.fit_surrogate(X, y, 16, constraints=constraints, random_state=0)
    assert measure_convexity_violation(model, 0, sign) < TOLERANCE
    # The least-squares error of 8 equally spaced hinges for each input.
    assert np.std(model.predict(0.95 * X_test) - expected) < np.sqrt(2 / 180) * (2 / 9) ** 2


def test_curvatures_of_sums_combine_with_bounds_and_slopes():
    X = np.random.default_rng(0).uniform(-1, 1, (150, 2))
    y = np.column_stack([np.exp(X.sum(1)) - 0.3, -(X[:, 0] ** 2)])
    constraints = ["convex(y0 - y1)", "concave(y1)", "convex(y0)", "dy1/dx1 == 0", "dy0/dx0 >= 0"]
    model = dt.fit_surrogate(X, y, 16, constraints=[*constraints, "y0 >= 0"], random_state=0)
    assert measure_convexity_violation(model, 0) < TOLERANCE
    assert measure_convexity_violation(model, 1, -1) < TOLERANCE
    assert measure_slope_violation(model, 0, 0, lo=0) < TOLERANCE
    assert measure_slope_violation(model, 1, 1, 0, 0) < TOLERANCE
    assert model.predict(sample_box(model))[:, 0].min() > -TOLERANCE
    assert model.score(X, y) > 0.97


@pytest.mark.parametrize("time_limit", [0, 0.2])
@pytest.mark.parametrize("constraint", ["convex(y0)", "dy0/dx0 >= 0"])
def test_fit_that_reaches_the_time_limit_obeys_its_constraint(constraint, time_limit):
    X = np.random.default_rng(0).uniform(-1, 1, (2000, 4))
    y = np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 2] ** 2
    model = dt.fit_surrogate(X, y, constraints=[constraint], time_limit=time_limit, random_state=0)
    if constraint == "convex(y0)":
        assert measure_convexity_violation(model, 0) < TOLERANCE
    else:
        assert measure_slope_violation(model, 0, 0, lo=0) < TOLERANCE


@pytest.mark.parametrize("constraint", ["concave(y0)", "dy0/dx0 >= 0"])
@pytest.mark.parametrize("name", ["surrogate", "hinges", "network", "smoother"])
def test_held_out_error_includes_the_cost_of_a_contradicted_constraint(name, constraint):
    rng = np.random.default_rng(0)
    X, X_test = (rng.uniform(-1, 1, (count, 1)) for count in (600, 4000))
    y, y_test = (x[:, 0] ** 2 + 0.02 * rng.normal(size=len(x)) for x in (X, X_test))
    model = FITTERS[name](X, y, [constraint])
    error = np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))
    assert model.held_out_rmse_ == pytest.approx(error, rel=0.3)


def test_intervals_cover_rows_that_contradict_a_constraint():
    rng = np.random.default_rng(0)
    X, X_test = (rng.uniform(-1, 1, (count, 2)) for count in (600, 4000))
    y, y_test = (np.sum(x**2, axis=1) + 0.02 * rng.normal(size=len(x)) for x in (X, X_test))
    model = dt.fit_surrogate(X, y, 8, constraints=["dy0/dx0 >= 0"], random_state=0)
    lower, upper = model.predict_interval(X_test)
    assert np.mean((lower <= y_test) & (y_test <= upper)) > 0.8


def test_monotone_output_keeps_its_relative_accuracy():
    X = np.random.default_rng(0).uniform(size=(200, 2))
    y = np.exp(12 * X[:, 0] ** 2 + X[:, 1])
    constraints = ["dy0/dx0 >= 0", "y0 >= 1"]
    model = dt.fit_surrogate(X, y, 20, constraints=constraints, random_state=0)
    assert model.log_outputs_ == ["y0"]
    assert np.median(np.abs(model.predict(X) / y - 1)) < 0.2
    assert measure_slope_violation(model, 0, 0, lo=0) < TOLERANCE
    assert model.predict(sample_box(model)).min() > 1 - TOLERANCE


def test_constraints_hold_for_every_level():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"T": rng.uniform(size=150), "fluid": rng.choice(["a", "b", "c"], 150)})
    y = pd.DataFrame({"B": X["T"] * X["fluid"].map({"a": 1.0, "b": 2.0, "c": -0.2})})
    free = dt.fit_surrogate(X, y, 8, random_state=0)
    assert dt.verify_constraints(free, "B >= -0.1").counterexample[1] == "c"
    model = dt.fit_surrogate(X, y, 8, constraints=["dB/dT >= 0", "B >= 0"], random_state=0)
    for fluid in "abc":
        line = pd.DataFrame({"T": np.linspace(X["T"].min(), X["T"].max(), 500), "fluid": fluid})
        predicted = np.ravel(model.predict(line))
        assert min(predicted.min(), np.diff(predicted).min()) > -TOLERANCE


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ("x0 <= 1", "names no output"),
        ("dy0/dx0 >= y0", "only with numbers"),
        ("dy0/dz >= 0", "dOUTPUT/dINPUT"),
        ("y0 * x0 >= 0", "linear"),
        ("convex(z)", "no column"),
        (3, "must be strings"),
    ],
)
def test_invalid_constraint_is_refused(constraint, message):
    X = np.random.default_rng(0).uniform(size=(20, 1))
    with pytest.raises(ValueError, match=message):
        dt.HingeRegressor(constraints=[constraint]).fit(X, X[:, 0])


@pytest.mark.parametrize(
    "estimator",
    [
        dt.ReluNetworkRegressor(skip=False),
        dt.DifferentiableTreeRegressor(),
        dt.DifferentiableTreeRegressor(1, n_epochs=2, leaf_type="constant", hardening=True),
    ],
)
def test_model_that_cannot_meet_a_constraint_names_it(estimator):
    X = np.random.default_rng(0).uniform(size=(40, 1))
    with pytest.raises(ValueError, match="dy0/dx0 >= 1"):
        estimator.set_params(constraints=["dy0/dx0 >= 1"]).fit(X, X[:, 0])


@pytest.mark.filterwarnings("error::difftree.ConstraintWarning")
def test_output_that_spans_decades_warns_only_if_the_rows_contradict():
    X = np.linspace(0, 9, 80)[:, None]
    y = np.exp(X[:, 0])
    report = dt.fit_surrogate(X, y, 8, constraints="y0 >= 0", random_state=0).constraint_report_
    np.testing.assert_allclose(report["unconstrained_rmse"], report["rmse"], rtol=0.05)
    with pytest.warns(dt.ConstraintWarning):
        dt.fit_surrogate(X, y, 8, constraints="dy0/dx0 <= 0", random_state=0)


def test_refusals_name_their_cause():
    X = np.random.default_rng(0).uniform(size=(30, 2))
    X[:, 1] *= X[:, 0]
    y = (X[:, 0] - X[:, 1]) / 2
    with pytest.raises(ValueError, match=r"training box.*corner"):
        dt.fit_surrogate(X, y, constraints=["y0 >= 0", "y0 <= x0 - x1"])
    tree = dt.DifferentiableTreeRegressor(1, n_epochs=5, hardening=True, constraints="y0 == x0")
    with pytest.raises(ValueError, match='leaf_type="affine"'):
        tree.fit(X, y)


@pytest.mark.parametrize("extra", [[], ["dy0/dx3 == 0"], ["convex(y0)"]])
def test_fixed_slope_along_an_oblique_direction_keeps_the_accuracy(extra):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, [1, 2, 1, 1], (2300, 4))
    y = np.log1p(np.exp(3 * (X[:, 0] - X[:, 1]) + 2 * X[:, 2]))
    constraints = ["dy0/dx0 + dy0/dx1 == 0", *extra]
    model = dt.fit_surrogate(X[:300], y[:300], 8, constraints=constraints, random_state=0)
    slopes = model.predict_jacobian(X).reshape(X.shape)
    assert np.abs(slopes[:, 0] + slopes[:, 1]).max() < 1e-9
    assert np.std(model.predict(X[300:]) - y[300:]) < 0.03 * y.std()
