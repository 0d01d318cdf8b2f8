import gc
import subprocess
import sys

import numpy as np
import pyomo.environ as pyo
import pytest
from export_support import (
    PYOMO_SOLVERS,
    get_values,
    make_leaf,
    make_random_network,
    make_random_tree,
    make_split,
    make_step_model,
    make_tree_model,
    replace_fields,
    solve,
)
from pyomo.gdp import Disjunct, Disjunction

import difftree as dt
from difftree.export import leaf_from_pyomo, to_pyomo

METHODS = ["auto", "bigm", "hull"]


def solve_range(block, k=0):
    return [solve(block.model(), block.y[k], sense) for sense in (pyo.minimize, pyo.maximize)]


def test_importing_difftree_does_not_import_pyomo():
    code = "import sys, difftree.export; assert 'pyomo' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_block_holds_reference_to_created_model():
    block = to_pyomo(make_step_model())
    gc.collect()
    assert block.model().difftree is block
    assert (block.formulation, list(block.leaf), hasattr(block, "K")) == ("tree", [0, 1], False)
    assert block.x[0] is block.x_vars[0] and block.y[0] is block.y_vars[0]
    assert block.choose.active and block.leaf[1].binary_indicator_var.bounds == (0, 1)
    assert [v.name for v in block.component_data_objects(pyo.Var) if v.is_binary()] == [
        "difftree.right[0]"
    ]
    clone = block.model().clone()
    assert solve(clone, clone.difftree.y[0]) == pytest.approx(1.5, abs=3e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("bounds", "expected"),
    [((0.6, 0.9), [1.1, 1.4]), ((-10, 10), [-10, 1.5]), ((0.5, 0.5), [0.5, 0.5])],
)
def test_output_range_follows_bounds(method, bounds, expected):
    block = to_pyomo(make_step_model(), bounds=bounds, method=method, margin=0)
    assert solve_range(block) == pytest.approx(expected)
    assert block.y[0].bounds == pytest.approx(expected)
    assert bounds[0] <= block.x[0].value <= bounds[1]


@pytest.mark.filterwarnings("ignore:.* varies by only")
@pytest.mark.parametrize("solver", PYOMO_SOLVERS)
@pytest.mark.parametrize(
    ("lo", "width"), [(0, 1e-14), (0, 1e-9), (0, 1e-6), (0, 1e6), (0, 1e10), (0, 1e14), (1e6, 1)]
)
def test_inputs_in_extreme_units(solver, lo, width):
    rising, falling = make_leaf([1 / width], -lo), make_leaf([-1 / width], 2 + lo)
    step = make_tree_model(make_split([1], lo + 0.3 * width, rising, falling), lo, lo + width)
    tent = dt.from_weights([[[1, 1]], [[1 / width], [-2 / width]]], [[-lo, -lo - width / 2], [0]])
    cases = [(step, method, 1.7) for method in ("auto", "hull")]
    cases += [(make_tree_model(rising, lo, lo + width), "auto", 1), (tent, "auto", 0.5)]
    for model, method, expected in cases:
        block = to_pyomo(model, bounds=(lo, lo + width), method=method)
        assert solve(block.model(), block.y[0], solver=solver) == pytest.approx(expected, abs=3e-5)
        assert model.predict([[block.x["x0"].value]]) == pytest.approx([block.y[0].value], abs=1e-6)


@pytest.mark.filterwarnings("ignore:.* varies by only")
@pytest.mark.parametrize("solver", PYOMO_SOLVERS)
@pytest.mark.parametrize("scale", [1e-12, 1e-9, 1e12])
def test_extreme_columns_work_in_user_expressions(solver, scale):
    root = make_split([1], scale / 2, make_leaf([1], 0), make_leaf([-1], 2 * scale))
    m = to_pyomo(make_tree_model(root, 0, scale)).model().clone()
    x, y = m.difftree.x[0], m.difftree.y[0]
    m.limit = pyo.Constraint(expr=x / scale >= 0.75)
    assert solve(m, y / scale, solver=solver) == pytest.approx(1.25)
    m.del_component("limit")
    x.fix(scale / 2)
    assert solve(m, y / scale, solver=solver) == pytest.approx(0.5)


def test_cbc_solves_a_wide_input_without_binaries():
    block = to_pyomo(make_tree_model(make_leaf([1e-10], 0), 0, 1e10))
    block.objective = pyo.Objective(expr=block.y[0], sense=pyo.maximize)
    pyo.SolverFactory("cbc").solve(block.model())
    assert block.y[0].value == pytest.approx(1)


def test_unresolvable_column_is_named_in_error():
    m = pyo.ConcreteModel()
    m.x = pyo.Var()
    for scale in (1e-9, 1e12):
        with pytest.raises(ValueError, match=r"input 'x0'.*omit x"):
            to_pyomo(make_step_model(scale), m, m.x)
    with pytest.raises(ValueError, match=r"input 'x0'.*rescale"):
        to_pyomo(make_step_model(1e30))
    with pytest.warns(UserWarning, match="output 'y0' varies by only 1e-09"):
        block = to_pyomo(make_tree_model(make_leaf([1e-9], 0), 0, 1))
    solve(block.model(), block.scaled_y[0])
    assert block.x[0].value == pytest.approx(1) and block.y[0].value / 1e-9 == pytest.approx(1)


@pytest.mark.parametrize("outer", ["gdp.bigm", "gdp.hull"])
@pytest.mark.parametrize("method", [*METHODS, None, "network"])
def test_box_inside_disjunct_is_conditional(method, outer):
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(-5, 5)), pyo.Var(bounds=(-5, 5))
    m.unit, m.bypass = Disjunct(), Disjunct()
    m.unit.inner = pyo.Block()
    m.bypass.x, m.bypass.y = pyo.Constraint(expr=m.x == 2), pyo.Constraint(expr=m.y == -1)
    m.either = Disjunction(expr=[m.unit, m.bypass])
    if method == "network":
        tent = dt.from_weights([[[1, 1]], [[3], [-6]]], [[0, -0.5], [0]])
        to_pyomo(tent, m.unit.inner, m.x, m.y, bounds=(0, 1))
    else:
        to_pyomo(make_step_model(), m.unit.inner, [m.x], [m.y], method=method)
    assert m.x.bounds == m.y.bounds == (-5, 5)
    pyo.TransformationFactory(outer).apply_to(m)
    assert solve(m, m.y, pyo.minimize) == pytest.approx(-1)
    assert solve(m, m.y) == pytest.approx(1.5, abs=3e-5)
    assert solve(m, m.x, pyo.minimize) == pytest.approx(0, abs=1e-9)


def test_narrow_user_variable_is_rejected_inside_disjunct():
    m = pyo.ConcreteModel()
    m.unit, m.column = Disjunct(), pyo.Var()
    with pytest.raises(ValueError, match=r"input 'x0'.*Disjunct: rescale"):
        to_pyomo(make_step_model(1e-6), m.unit, x=m.column)
    with pytest.raises(ValueError, match=r"output 'y0'.*Disjunct: rescale"):
        to_pyomo(make_tree_model(make_leaf([1e-6], 0), 0, 1), m.unit, y=m.column)
    assert to_pyomo(make_step_model(), m.unit, bounds=(0.5, 0.5)) is m.unit.difftree


def test_user_variables_are_only_tightened():
    model = make_random_tree(np.random.default_rng(0), 2, 2, 2)
    m = pyo.ConcreteModel()
    m.limit = pyo.Param(initialize=0.5, mutable=True)
    m.x = pyo.Var(["b", "a"], bounds={"b": (-0.5, 5), "a": (None, m.limit)})
    m.first, m.second = pyo.Var(), pyo.Var()
    block = to_pyomo(model, m, m.x, [m.first, m.second], name="unit", method=None, margin=0)
    assert m.unit is block and block.x[0] is m.x["b"] and not hasattr(block, "x_vars")
    assert (m.x["b"].bounds, m.x["a"].bounds) == ((-0.5, 1), (-1, 0.5))
    m.limit = 3
    assert m.x["a"].ub == 1 and None not in m.second.bounds
    assert not list(m.component_data_objects(pyo.Constraint, active=True))
    for polytope in dt.export.leaf_polytopes(model):
        part = block.leaf[polytope.leaf]
        assert (len(part.region), len(part.output)) == (len(polytope.path), 2)
    pyo.TransformationFactory("gdp.bigm").apply_to(m)
    actual = dt.optimize(model, maximize=1, bounds={0: (-0.5, 1)})
    assert solve(m, m.second) == pytest.approx(actual.objective, abs=1e-4)


def test_variables_indexed_by_column_name_are_matched_by_name():
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(["x1", "x0"]), pyo.Var()
    block = to_pyomo(make_tree_model(make_leaf([1, 2], 0), 0, 1), m, m.x, {"y0": m.y})
    assert block.x[0] is m.x["x0"] and block.y[0] is m.y


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bounds": (0, np.inf)}, ValueError, "'x0'"),
        ({"bounds": {"x1": (np.nan, 1)}}, ValueError, "'x1'"),
        ({"bounds": {"x1": (1, 0)}}, ValueError, "'x1'"),
        ({"bounds": {"x1": (6, 7)}}, ValueError, "input 'x1'"),
        ({"bounds": (4.5, 5)}, ValueError, "output 'y0'"),
        ({"method": "sos"}, ValueError, "method"),
        ({"formulation": "cubic"}, ValueError, "formulation"),
        ({"formulation": "pwl"}, ValueError, "every output in hinge form"),
        ({"domain": "moon"}, ValueError, "domain"),
        ({"margin": "wide"}, ValueError, "margin"),
        ({"margin": -1}, ValueError, "margin"),
        ({"prune_unreached": True}, ValueError, "requires X"),
        ({"x": [None]}, ValueError, "x has 1 variables"),
        ({"y": [[1.0]]}, TypeError, "'y0'"),
        ({"name": "x"}, RuntimeError, "'x'"),
    ],
)
def test_error_leaves_parent_model_unchanged(options, error, message):
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var([0, 1], bounds=(-5, 5)), pyo.Var(bounds=(None, 9))
    with pytest.raises(error, match=message):
        to_pyomo(make_tree_model(make_leaf([1, 2], 0), 0, 1), m, **({"x": m.x, "y": m.y} | options))
    assert list(m.component_map()) == ["x", "y"]
    assert (m.x[0].bounds, m.x[1].bounds, m.y.bounds) == ((-5, 5), (-5, 5), (None, 9))


@pytest.mark.parametrize("method", METHODS)
def test_prune_unreached_matches_spec(method):
    options = {"X": [[0.1], [0.2]], "prune_unreached": True}
    block = to_pyomo(make_step_model(), method=method, **options)
    block.x[0].fix(0.9)
    in_spec = dt.export.predict_spec(dt.export.to_spec(make_step_model(), **options), [0.9])
    assert solve_range(block) == pytest.approx([0.9, 0.9]) and in_spec == pytest.approx([0.9])


@pytest.mark.parametrize("method", METHODS)
def test_unpruned_empty_leaves_are_never_selected(method):
    block = to_pyomo(make_step_model(), bounds=(0, 0.5), prune_empty=False, method=method)
    assert list(block.leaf) == [0, 1]
    assert solve_range(block) == pytest.approx([0, 0.5], abs=3e-5) and leaf_from_pyomo(block) == 0


def test_pruning_thin_leaf_with_maximum_warns():
    spike = make_split(
        [1], 0, make_leaf([0], 0), make_split([1], 1e-9, make_leaf([0], 100), make_leaf([0], 1))
    )
    with pytest.warns(UserWarning):
        block = to_pyomo(make_tree_model(spike, -1, 1))
    assert list(block.leaf) == [0, 2]


@pytest.mark.parametrize("method", METHODS)
def test_leaf_from_pyomo_requires_integral_solution(method):
    block = to_pyomo(make_step_model(), method=method)
    with pytest.raises(ValueError, match="solve"):
        leaf_from_pyomo(block)
    solve(block.model(), block.y[0])
    repaired = dt.export.repair_solution(
        make_step_model(), get_values(block.x), leaf_from_pyomo(block)
    )
    assert make_step_model().predict([repaired]) == pytest.approx([1.5], abs=3e-5)
    for part in block.leaf.values():
        part.binary_indicator_var.set_value(0.5, skip_validation=True)
    with pytest.raises(ValueError, match="fractional"):
        leaf_from_pyomo(block)


def test_stable_units_have_fixed_binary():
    network = dt.from_weights([[[1, 1, 1, 1]], [[1], [2], [4], [8]]], [[5, -5, 0, 1], [0]])
    block = to_pyomo(network, bounds=(-1, 1))
    assert (block.formulation, block.K, block.y[0].bounds) == ("pwl", None, (None, None))
    assert [on.value if on.fixed else None for on in block.on.values()] == [1, 0, None, 1]
    assert solve_range(block) == pytest.approx([4, 26])
    assert get_values(block.z) == pytest.approx([6, 0, 1, 2])
    with pytest.raises(ValueError, match="no leaves"):
        to_pyomo(network, bounds=(-1, 1), formulation="tree")
    with pytest.raises(ValueError, match="bounds are required"):
        to_pyomo(network)


@pytest.mark.parametrize("form", [*METHODS, "pwl", "smooth"])
def test_block_applies_domain_cuts_by_default(form, tmp_path):
    band = {"G": {"rows": 2, "cols": 2, "values": [1, -1, -1, 1]}, "h": [0.25, 0.25], "regions": []}
    if form in METHODS:
        difference = make_split([1, 1], 0, make_leaf([1, -1], 0), make_leaf([1, -1], 0))
        model, options = make_tree_model(difference, -1, 1), {"method": form}
    else:
        model, options = (
            dt.from_weights([[[1], [-1]], [[1]]], [[0.5], [-0.5]]),
            {"formulation": form},
        )
    box = {"lo": [-1, -1], "hi": [1, 1]}
    model = replace_fields(model, tmp_path / "model.json", box=box, domain=band)
    for where, expected in [
        ({}, 0.25),
        ({"domain": "box"}, 2),
        ({"bounds": (0, 1)}, 0.25),
        ({"bounds": (0, 1), "domain": "box"}, 1),
        ({"bounds": (0, 1), "domain": "data"}, 0.25),
    ]:
        block = to_pyomo(model, **options, **where)
        m = block.model()
        if form == "smooth":
            m.objective = pyo.Objective(expr=-block.y[0])
            pyo.SolverFactory("ipopt").solve(m)
        else:
            solve(m, block.y[0])
        assert block.y[0].value == pytest.approx(expected, abs=1e-6)
    with pytest.raises(ValueError):
        to_pyomo(model, bounds={0: (0.9, 1), 1: (-1, 0)}, domain="data", **options)


@pytest.mark.filterwarnings("error")
def test_block_handles_constant_and_cancelling_units():
    # x = relu(x) - relu(-x), so the second layer's unit and the first output see 0.3 everywhere.
    weights = [[[1, -1, 1], [0, 0, 1]], [[1, 0], [-1, 0], [-1, 1]], [[1, 0], [0, 1]]]
    network = dt.from_weights(weights, [[0, 0, 2], [2.4, 0], [0, 0]])
    block = to_pyomo(network, bounds={0: (-1, 1), 1: 0.1})
    assert solve_range(block) == pytest.approx([0.3, 0.3])
    assert solve_range(block, 1) == pytest.approx([1.1, 3.1])
    assert solve_range(to_pyomo(network, bounds=(0, 0)), 1) == pytest.approx([2, 2])


def test_smooth_form_of_deep_network_matches_predict():
    rng = np.random.default_rng(3)
    network = make_random_network(rng, (3, 5, 4, 2))
    block = to_pyomo(network, bounds=(-1, 1), formulation="smooth")
    assert not any(v.is_binary() for v in block.component_data_objects(pyo.Var))
    for x in rng.uniform(-1, 1, (5, 3)):
        point = zip(
            [*block.x.values(), *block.y.values()], [*x, *network.predict([x])[0]], strict=True
        )
        for variable, value in point:
            variable.value = value
        assert [row.slack() for row in block.output.values()] == pytest.approx([0, 0], abs=1e-12)
