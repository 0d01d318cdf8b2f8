"""Every export restricts the inputs to the same data domain as `optimize` and `in_domain`."""

import ctypes
import subprocess

import numpy as np
import pyomo.environ as pyo
import pytest
from export_support import (
    FILE_SOLVERS,
    PYOMO_SOLVERS,
    get_values,
    make_random_network,
    make_random_tree,
    replace_fields,
    solve,
    solve_file,
)
from pyomo.gdp import Disjunct, Disjunction
from scipy.optimize import linprog

import difftree as dt
from difftree import export

BOX = {"lo": [-1.0] * 3, "hi": [1.0] * 3}


def serialize_half_spaces(G, h):
    """In the layout of a model file, with each row scaled to a range of 1 over the box."""
    G = np.reshape(G, (-1, 3))
    widths = 2 * np.abs(G).sum(axis=1)
    values = (G / widths[:, None]).ravel().tolist()
    return {"G": {"rows": len(G), "cols": 3, "values": values}, "h": (h / widths).tolist()}


def make_regions(rng, kind, count):
    """A list of (G, h): polytopes around random centres, of which some are thin or flat."""
    regions = []
    for index in range(count):
        centre = rng.uniform(-0.8, 0.8, 3)
        if kind == "mixture":
            centre -= centre.mean()
        axes = np.eye(3) if kind == "axes" else np.linalg.qr(rng.normal(size=(3, 3)))[0]
        radii = rng.uniform(0.1, 0.4, 3)
        if kind in ("axes", "thin"):
            radii[: index % 3] = 0 if kind == "axes" else 1e-7
        extra = rng.normal(size=(6, 3))
        G = np.vstack([axes, -axes, extra])
        regions.append((G, G @ centre + np.r_[radii, radii, 0.25 * np.linalg.norm(extra, axis=1)]))
    return regions


def add_domain(model, regions, path, kind="solid"):
    """A mixture's inputs also sum to 0."""
    cuts = (
        (np.array([[1, 1, 1], [-1, -1, -1]]), np.full(2, 1e-9)) if kind == "mixture" else ([], [])
    )
    domain = serialize_half_spaces(*cuts)
    domain["regions"] = [serialize_half_spaces(*region) for region in regions]
    return replace_fields(model, path, box=BOX, domain=domain)


def make_problem(seed, kind, family, tmp_path):
    rng = np.random.default_rng([seed, len(kind), len(family)])
    model = (
        make_random_tree(rng, 3, 1, 2) if family == "tree" else make_random_network(rng, (3, 4, 1))
    )
    return add_domain(model, make_regions(rng, kind, 3 + 3 * seed), tmp_path / "model.json", kind)


@pytest.mark.parametrize("kind", ["solid", "thin", "axes", "mixture"])
@pytest.mark.parametrize("family", ["tree", "network"])
def test_solutions_match_optimize_and_lie_in_domain(family, kind, tmp_path):
    methods = ["auto", "bigm", "hull"]
    for seed in range(3):
        model = make_problem(seed, kind, family, tmp_path)
        expected = dt.optimize(model, minimize=0).objective
        block = export.to_pyomo(model, method=methods[seed])
        solutions = [solve_file(model, tmp_path / "m.mps", s, minimize=0) for s in FILE_SOLVERS]
        solver = PYOMO_SOLVERS[(seed + len(kind)) % 3]
        objective = solve(block.model(), block.y[0], pyo.minimize, solver)
        solutions.append((objective, get_values(block.x), get_values(block.y)))
        for objective, x, y in solutions:
            assert objective == pytest.approx(expected, abs=2e-3 if family == "tree" else 1e-5)
            assert model.in_domain([x])[0]
            assert model.predict([x]) == pytest.approx(y, abs=1e-4)


@pytest.mark.parametrize("kind", ["solid", "thin", "axes"])
def test_linear_model_on_32_regions_matches_one_lp_per_region(kind, tmp_path):
    rng = np.random.default_rng(len(kind) + ord(kind[0]))
    regions, slopes = make_regions(rng, kind, 32), rng.normal(size=3)
    model = add_domain(dt.from_weights([slopes[:, None]], [[0]]), regions, tmp_path / "model.json")
    side = {"A_eq": [[1, 0.5, 0]], "b_eq": [0.1], "bounds": (-1, 1)}
    results = [linprog(slopes, G, h, **side) for G, h in regions]
    expected = min(result.fun for result in results if result.success)
    problem = {"minimize": 0, "constraints": ["x0 + 0.5*x1 == 0.1"]}
    for solver in FILE_SOLVERS:
        objective, x, _ = solve_file(model, tmp_path / "m.lp", solver, **problem)
        assert objective == pytest.approx(expected, abs=1e-5) and model.in_domain([x])[0]
    assert export.to_lp(model, tmp_path / "m.lp").n_domain_binaries == 5


@pytest.fixture
def two_slab_model(tmp_path):
    """y = x0 + x1 on x0 <= -0.5 or x0 >= 0.5."""
    regions = [(np.array([[sign, 0, 0]]), np.array([-0.5])) for sign in (1, -1)]
    return add_domain(dt.from_weights([[[1], [1], [0]]], [[0]]), regions, tmp_path / "model.json")


def test_domain_binaries_are_reported(two_slab_model, run, tmp_path):
    for options, expected in [({}, 1), ({"bounds": {0: (0, 1)}}, 0), ({"domain": "box"}, 0)]:
        block = export.to_pyomo(two_slab_model, **options)
        program = export.to_lp(two_slab_model, tmp_path / "m.lp", **options)
        binaries = [v for v in block.component_data_objects(pyo.Var) if v.is_binary()]
        assert len(binaries) == block.n_binaries == block.n_domain_binaries == expected
        assert program.n_binaries == program.n_domain_binaries == expected
    assert "of which 1 state the data domain" in run("export", "model.json", "-o", "m.lp").stderr


def test_bounds_keep_domain(two_slab_model):
    block = export.to_pyomo(two_slab_model, bounds={0: (0, 1)})
    assert solve(block.model(), block.x[0], pyo.minimize) == pytest.approx(0.5)
    with pytest.raises(ValueError, match="no point of the data domain"):
        export.to_pyomo(two_slab_model, bounds={0: (-0.4, 0.4)})


@pytest.mark.parametrize("transformation", ["gdp.bigm", "gdp.hull"])
def test_domain_inside_disjunct_is_conditional(two_slab_model, transformation):
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(range(3), bounds=(-2, 2)), pyo.Var(bounds=(-5, 5))
    m.unit, m.bypass = Disjunct(), Disjunct()
    m.bypass.x = pyo.Constraint(expr=m.x[0] == -0.1)
    m.either = Disjunction(expr=[m.unit, m.bypass])
    export.to_pyomo(two_slab_model, m.unit, m.x, m.y)
    pyo.TransformationFactory(transformation).apply_to(m)
    m.limit = pyo.Constraint(expr=m.x[0] <= 0.4)
    assert solve(m, m.x[0]) == pytest.approx(-0.1)
    m.limit.set_value(m.x[0] <= -0.2)
    assert solve(m, m.x[0]) == pytest.approx(-0.5)


@pytest.mark.parametrize("kind", ["solid", "thin", "axes", "mixture"])
def test_smooth_form_finds_local_optimum_in_union(kind, tmp_path):
    """Each local optimum of a linear objective is the optimum over one region."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        regions, slopes = make_regions(rng, kind, 6), rng.normal(size=3)
        model = dt.from_weights([slopes[:, None]], [[0]])
        model = add_domain(model, regions, tmp_path / "model.json", kind)
        block = export.to_pyomo(model, formulation="smooth")
        assert block.n_binaries == 0
        objective = solve(block.model(), block.y[0], pyo.minimize, "ipopt")
        assert model.in_domain([get_values(block.x)])[0]
        equality = {"A_eq": [[1, 1, 1]], "b_eq": [0]} if kind == "mixture" else {}
        optima = [linprog(slopes, G, h, bounds=(-1, 1), **equality).fun for G, h in regions]
        assert min(abs(objective - value) for value in optima if value is not None) < 1e-5


@pytest.mark.parametrize("kind", ["solid", "axes", "mixture", "box"])
def test_c_header_matches_in_domain(kind, tmp_path):
    rng = np.random.default_rng(0)
    regions = [] if kind == "box" else make_regions(rng, kind, 12)
    model = add_domain(make_random_network(rng, (3, 2, 1)), regions, tmp_path / "model.json", kind)
    export.to_c(model, tmp_path / "unit.h")
    source = '#include "unit.h"\nint test(const double *x) { return unit_in_domain(x); }\n'
    (tmp_path / "unit.c").write_text(source)
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "unit.c", "-o", "unit.so"], cwd=tmp_path, check=True)
    in_domain = ctypes.CDLL(str(tmp_path / "unit.so")).test
    X = rng.uniform(-1.1, 1.1, (4000, 3))
    if kind == "mixture":
        X -= X.mean(axis=1, keepdims=True) + rng.normal(0, 4e-5, (len(X), 1))
    X[:200, 0] = 1 + rng.uniform(0, 1e-4, 200)
    actual = [bool(in_domain(ctypes.c_void_p(row.ctypes.data))) for row in X]
    assert actual == model.in_domain(X).tolist() and 20 < sum(actual) < len(X) - 20
