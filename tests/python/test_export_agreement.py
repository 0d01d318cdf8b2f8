"""`optimize`, every formulation and `predict` agree, on random and fitted models."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from export_support import (
    FILE_SOLVERS,
    get_values,
    make_random_network,
    make_random_tree,
    make_step_model,
    solve,
    solve_file,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import difftree as dt
from difftree import export

pytestmark = pytest.mark.filterwarnings("ignore:.* is negated")

SEEDS = st.integers(0, 2**32)
#: The default gaps at jumps, times the slopes of these models, reduce an optimum by less than this.
MAX_GAP_LOSS = 2e-3


def make_random_box(rng, p):
    lo, hi = rng.uniform(-1.5, 0, p), rng.uniform(0.1, 1.5, p)
    fixed = rng.random(p) < 0.15
    return lo, np.where(fixed, lo, hi)


def check_agreement(model, box, rng, path, forms):
    """Maximise the first output with a limit on the last input plus the last output."""
    p, m = model.n_features_in_, model.n_outputs_
    x = rng.uniform(*box)
    y = model.predict([x]).ravel()
    limit = float(x[-1] + y[-1] + 0.01)
    problem = {"maximize": 0, "constraints": [f"x{p - 1} + y{m - 1} <= {limit}"], "bounds": box}
    best = dt.optimize(model, **problem).objective
    for form in forms:
        block = export.to_pyomo(model, bounds=box, **form)
        block.model().limit = pyo.Constraint(expr=block.x[p - 1] + block.y[m - 1] <= limit)
        has_gaps = block.formulation == "tree" and form.get("margin") != 0
        max_loss = MAX_GAP_LOSS if has_gaps else 1e-4
        assert best - max_loss <= solve(block.model(), block.y[0]) <= best + 1e-4
        point = get_values(block.x)
        if block.formulation == "tree" and not has_gaps:
            point = export.repair_solution(model, point, export.leaf_from_pyomo(block), bounds=box)
        assert model.predict([point]).ravel() == pytest.approx(get_values(block.y), abs=1e-4)
        for variable, value in zip(block.x.values(), x, strict=True):
            variable.fix(value)
        solve(block.model(), block.y[0])
        assert get_values(block.y) == pytest.approx(y, abs=1e-6)
    path = path.with_suffix([".lp", ".mps"][rng.integers(2)])
    for solver in FILE_SOLVERS:
        objective = solve_file(model, path, solver, margin=0, **problem)[0]
        assert objective == pytest.approx(best, abs=1e-4)


@settings(max_examples=12)
@given(SEEDS, st.integers(1, 4), st.integers(1, 2), st.booleans())
def test_formulations_agree_on_random_trees(tmp_path_factory, seed, p, m, boxes):
    rng = np.random.default_rng(seed)
    model, path = make_random_tree(rng, p, m, 3, boxes), tmp_path_factory.mktemp("tree") / "m"
    forms = [{"margin": 0}, {}, {"method": "bigm", "margin": 0}, {"method": "hull", "margin": 0}]
    check_agreement(model, make_random_box(rng, p), rng, path, forms)


@settings(max_examples=12)
@given(SEEDS, st.lists(st.integers(1, 5), min_size=2, max_size=5))
def test_formulations_agree_on_random_networks(tmp_path_factory, seed, widths):
    rng = np.random.default_rng(seed)
    model, path = make_random_network(rng, widths), tmp_path_factory.mktemp("network") / "m"
    check_agreement(model, make_random_box(rng, widths[0]), rng, path, [{}])


@pytest.mark.parametrize("method", ["auto", "bigm", "hull"])
def test_predict_reproduces_pyomo_solution_on_split(method):
    block = export.to_pyomo(make_step_model(), method=method)
    block.model().limit = pyo.Constraint(expr=block.y[0] >= 1)
    assert solve(block.model(), block.x[0], pyo.minimize) == pytest.approx(0.5, abs=3e-5)
    assert make_step_model().predict([get_values(block.x)]) == pytest.approx([1.5], abs=3e-5)


def test_repair_solution_matches_series_by_label():
    model = make_random_tree(np.random.default_rng(0), 2, 1, 2)
    leaf = model.apply([[0.2, 0.1]])[0]
    repaired = export.repair_solution(model, pd.Series({"x1": 0.1, "x0": 0.2}), leaf)
    assert repaired == pytest.approx([0.2, 0.1])


def make_bump_data(n=300):
    X = np.random.default_rng(0).uniform(-2, 2, (n, 2))
    return X, np.exp(-((X - 0.3) ** 2).sum(axis=1) / 2)


def fit_hardened_tree(**options):
    tree = dt.DifferentiableTreeRegressor(3, leaf_type="affine", hardening=True, random_state=0)
    return tree.set_params(**options).fit(*make_bump_data())


@pytest.fixture(scope="module")
def tied_model():
    return fit_hardened_tree(tied_splits=True, continuous=True)


@pytest.fixture(scope="module")
def smooth_model():
    return fit_hardened_tree(tied_splits=True, continuous=True, smoothness=1)


def test_formulations_agree_on_fitted_models(tied_model, tmp_path):
    box, rng = (np.full(2, -1.9), np.full(2, 1.9)), np.random.default_rng(1)
    skip_network = dt.ReluNetworkRegressor(hidden=(4, 3), skip=True, random_state=0).fit(
        *make_bump_data()
    )
    for model, forms in [
        (
            fit_hardened_tree(),
            [{}, {"margin": 0}, {"margin": 1e-5}, {"method": "hull", "margin": 1e-5}],
        ),
        (tied_model, [{}, {"formulation": "pwl"}]),
        (skip_network, [{}]),
        (dt.CartRegressor(depth=4).fit(*make_bump_data()), [{}]),
    ]:
        check_agreement(model, box, rng, tmp_path / "m", forms)


@pytest.mark.parametrize("method", ["auto", "bigm", "hull"])
def test_tree_output_bounds_equal_output_range(method):
    model = fit_hardened_tree()
    block = export.to_pyomo(model, method=method, margin=0, domain="box")
    actual = [solve(block.model(), block.y[0], sense) for sense in (pyo.minimize, pyo.maximize)]
    assert actual == pytest.approx(block.y[0].bounds, abs=1e-6)
    assert list(block.leaf) == [polytope.leaf for polytope in export.leaf_polytopes(model)]


@pytest.mark.filterwarnings("ignore:input .x1. varies")
def test_to_pyomo_handles_fit_on_constant_tiny_and_offset_columns():
    u, v = np.random.default_rng(0).uniform(size=(2, 200))
    X = np.c_[np.full(200, 0.1), 1e-12 * u, 1e9 + v]
    tree = dt.DifferentiableTreeRegressor(2, leaf_type="affine", hardening=True, random_state=0)
    for model in (tree.fit(X, u + v), dt.HingeRegressor(n_hinges=2).fit(X, u + v)):
        block = export.to_pyomo(model, domain="box")
        assert solve(block.model(), block.y[0]) == pytest.approx(u.max() + v.max(), abs=1e-3)
        assert model.predict([get_values(block.x)]) == pytest.approx(get_values(block.y), abs=1e-3)


def test_export_warns_for_soft_tree_and_rejects_classifier(tmp_path):
    X, y = make_bump_data(100)
    soft = dt.DifferentiableTreeRegressor(2, leaf_type="affine", random_state=0).fit(X, y)
    with pytest.warns(UserWarning, match="not hardened"):
        spec = export.to_spec(soft)
    assert spec["difftree"]["hardened"] is False
    np.testing.assert_allclose(export.predict_spec(spec, X), soft.predict(X, hard=True), atol=1e-9)
    with pytest.warns(UserWarning, match="not hardened"):
        export.to_pyomo(soft)
    for write in (export.to_lp, export.to_mps, export.to_c):
        with pytest.raises(TypeError, match="harden"):
            write(soft, tmp_path / "m")
    classifier = dt.DifferentiableTreeClassifier(2, random_state=0).fit(X, y > 0.5)
    for function in (export.to_spec, export.to_json, export.to_pyomo, export.pwl_error_bound):
        with pytest.raises(TypeError):
            function(classifier)


def test_pwl_form_of_continuous_tree_is_exact(tied_model):
    assert export.to_pyomo(tied_model).formulation == "tree"
    block = export.to_pyomo(tied_model, formulation="pwl", K=2.5)
    assert block.K is None and len(block.T) == len(block.on) == 3
    assert block.error_bound["bound"].tolist() == [0]
    with pytest.raises(ValueError, match="solve"):
        export.leaf_from_pyomo(block)
    solve(block.model(), block.y[0])
    assert export.leaf_from_pyomo(block) == tied_model.apply([get_values(block.x)])[0]


def test_exact_linear_forms_reject_c1_model(smooth_model):
    for function in (export.leaf_polytopes, export.to_spec, export.to_json):
        with pytest.raises(ValueError, match="C1"):
            function(smooth_model)
    for formulation in ("auto", "tree"):
        with pytest.raises(ValueError, match="formulation='pwl'"):
            export.to_pyomo(smooth_model, formulation=formulation)
    for K in (None, 0, 2.5, -1, np.nan, "4"):
        with pytest.raises(ValueError, match="K must be a positive integer"):
            export.to_pyomo(smooth_model, formulation="pwl", K=K)
    with pytest.raises(ValueError, match="too large"):
        export.to_pyomo(smooth_model, formulation="pwl", K=10**9)


def test_pwl_approximation_error_is_within_bound(smooth_model):
    error, hinge = export.pwl_error_bound(smooth_model, 4), smooth_model.hinge_
    parts = hinge["coef"][3:, 0] * hinge["eps"][:, 0] * smooth_model.y_std_ / (4 * 4**2)
    assert list(error) == ["over", "under", "bound"]
    assert [*error["over"], *error["under"]] == pytest.approx(
        [parts[parts > 0].sum(), -parts[parts < 0].sum()]
    )
    assert export.pwl_error_bound(smooth_model, 8)["bound"] == pytest.approx(error["bound"] / 4)
    block = export.to_pyomo(smooth_model, formulation="pwl", K=4)
    assert block.K == 4 and len(block.on) == 3 * 5
    best = dt.optimize(smooth_model, maximize=0).objective
    assert abs(solve(block.model(), block.y[0]) - best) <= error["bound"][0] + 1e-6
    for x in make_bump_data(8)[0]:
        block.x[0].fix(x[0]), block.x[1].fix(x[1])
        difference = solve(block.model(), block.y[0]) - smooth_model.predict([x])[0]
        assert -error["under"][0] - 1e-9 <= difference <= error["over"][0] + 1e-9


@pytest.mark.parametrize("start", [(0.0, 0.0), (1.0, -0.5)])
def test_ipopt_converges_on_smooth_form(smooth_model, start):
    block = export.to_pyomo(smooth_model, formulation="smooth")
    m = block.model()
    assert block.K is None and block.y[0].bounds == (None, None)
    block.x[0].value, block.x[1].value = start
    m.objective = pyo.Objective(expr=block.y[0], sense=pyo.maximize)
    assert pyo.check_optimal_termination(pyo.SolverFactory("ipopt").solve(m))
    x = [get_values(block.x)]
    assert smooth_model.predict(x) == pytest.approx(get_values(block.y), abs=1e-7)
    assert np.abs(smooth_model.predict_jacobian(x)).max() < 1e-5
