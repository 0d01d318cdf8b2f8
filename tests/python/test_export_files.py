import ctypes
import json
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest
from export_support import (
    FILE_SOLVERS,
    WRITERS,
    make_leaf,
    make_random_network,
    make_random_tree,
    make_split,
    make_step_model,
    make_tree_model,
    replace_fields,
    solve_file,
    solve_with_highs,
)

import difftree as dt
from difftree import export

pytestmark = pytest.mark.filterwarnings("ignore:.* is negated")


@pytest.fixture(params=[(s, suffix) for s in FILE_SOLVERS for suffix in WRITERS], ids=" ".join)
def solve_program(request, tmp_path):
    solver, suffix = request.param
    return lambda model, **problem: solve_file(model, tmp_path / f"m{suffix}", solver, **problem)


@pytest.mark.parametrize("p", [1, 300])
def test_files_handle_negative_ranges_and_invalid_identifiers(solve_program, p, tmp_path):
    names = ["2 flow [kg/s]", *(f"2 flow [kg/s] {'#' * j}" for j in range(1, p))]
    line = make_tree_model(make_leaf(np.full(p, 1 / p), -5), -3, -1)
    model = replace_fields(line, tmp_path / "model.json", input_names=names)
    assert solve_program(model, minimize="y0")[0] == pytest.approx(-8)
    objective, x, y = solve_program(model, maximize="y0")
    assert [objective, *y] == pytest.approx([-6, -6]) and x == pytest.approx([-1] * p)


def test_files_escape_column_names(solve_program, tmp_path):
    names = ["inflow", "e1", "E", "free", "st", "End", "NAME", "RHS", "a\nEnd\n", "温度", "a b"]
    names += ["a_b", "nan", "x" * 400, "\\ * 'MARKER'", "y0", "leaf.0", "objective", "T", "t"]
    weights = np.arange(1.0, len(names) + 1)
    model = make_tree_model(
        make_split(weights, 50, make_leaf(weights, 0), make_leaf(weights, 1)), 0, weights
    )
    model = replace_fields(model, tmp_path / "model.json", input_names=names)
    objective, x, _ = solve_program(model, maximize=0)
    assert objective == pytest.approx(weights @ weights + 1) and x == pytest.approx(weights)
    kept = export.to_lp(model, tmp_path / "names.lp").inputs
    assert [kept[i] for i in (11, 18, 19)] == ["a_b", "T", "t"]
    assert "is the input '温度'" in (tmp_path / "names.lp").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore:.* in the file")
@pytest.mark.parametrize("scale", [1e-14, 1e-7, 1e10, 1e14])
def test_inputs_in_extreme_units(solve_program, scale):
    line = make_tree_model(make_leaf([1 / scale], 0), 0, scale)
    objective, x, _ = solve_program(line, maximize=0)
    assert [objective, x[0] / scale] == pytest.approx([1, 1])
    assert solve_program(make_step_model(scale), maximize=0)[0] == pytest.approx(1.5, abs=3e-5)
    limit = [f"x0 >= {0.75 * scale}"]
    assert solve_program(make_step_model(scale), maximize=0, constraints=limit)[0] == pytest.approx(
        1.25
    )
    tent = dt.from_weights([[[1, 1]], [[1 / scale], [-2 / scale]]], [[0, -scale / 2], [0]])
    assert solve_program(tent, maximize=0, bounds=(0, scale))[0] == pytest.approx(0.5)


@pytest.mark.filterwarnings("ignore:.* in the file")
@pytest.mark.parametrize("scale", [1e-12, 1e-7, 1e10, 1e12])
def test_outputs_in_extreme_units(solve_program, scale):
    model = make_tree_model(
        make_split([1], 0.5, make_leaf([scale], 0), make_leaf([-scale], 2 * scale)), 0, 1
    )
    objective, x, _ = solve_program(model, maximize=0, constraints=[f"y0 <= {1.25 * scale}"])
    assert objective / scale == pytest.approx(1.25) and x == pytest.approx([0.75])


@pytest.mark.filterwarnings("ignore:.* in the file")
def test_constant_tiny_and_offset_columns(solve_program):
    lo, hi = [0.1, 0, 1e9], [0.1, 1e-12, 1e9 + 1]
    plane = make_leaf([0, 1e12, 1], -1e9)
    model = make_tree_model(make_split([0, 1e12, -1], -1e9, plane, plane), lo, hi)
    assert solve_program(model, maximize=0)[0] == pytest.approx(2, abs=1e-5)
    assert solve_program(model, minimize=0)[0] == pytest.approx(0, abs=1e-5)


@pytest.mark.filterwarnings("ignore:.* in the file")
@pytest.mark.parametrize("offset", [1e3, 1e6, -1e6, 1e9])
def test_scip_solves_inputs_far_from_zero(offset, tmp_path):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        weights = [rng.normal(size=(2, 6)), rng.normal(size=(6, 1))]
        biases = 0.2 * rng.normal(size=6) - (offset + rng.uniform(size=2)) @ weights[0]
        model = dt.from_weights(weights, [biases, [0]])
        problem = {"maximize": 0, "bounds": (offset, offset + 1)}
        objective, x, _ = solve_file(model, tmp_path / "m.lp", "scip", **problem)
        centred = dt.from_weights(weights, [biases + offset * weights[0].sum(axis=0), [0]])
        expected = dt.optimize(centred, maximize=0, bounds=(0, 1)).objective
        assert [objective, *model.predict([x])] == pytest.approx([expected] * 2, abs=1e-5)


def test_scip_solves_trees_with_three_leaves(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(40):
        first, *others = (make_leaf(rng.normal(size=(2, 3)), rng.normal(size=2)) for _ in range(3))
        root = make_split(rng.normal(size=3), 0, first, make_split(rng.normal(size=3), 0, *others))
        model = make_tree_model(root, -1, 1)
        problem = {"minimize": 0, "constraints": [f"y1 <= {model.predict([[0.1] * 3])[0, 1]}"]}
        _, x, y = solve_file(model, tmp_path / "m.lp", "scip", **problem)
        assert model.predict([x])[0] == pytest.approx(y, abs=1e-5)


@pytest.mark.parametrize("keyword", ["scenario", "gencons", "pwlobj"])
def test_gurobi_keywords_are_renamed(keyword, tmp_path):
    for name in (keyword, keyword.title(), keyword.upper()):
        model = replace_fields(make_step_model(), tmp_path / "model.json", input_names=[name])
        assert export.to_lp(model, tmp_path / "m.lp").inputs == [f"x_{name}"]


@pytest.mark.filterwarnings("ignore:.* in the file")
def test_default_gap_resolves_objective_far_from_zero(tmp_path):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        weights = [rng.normal(size=(3, 10)), 1e-5 * rng.normal(size=(10, 1))]
        model = dt.from_weights(weights, [rng.normal(size=10), [0.99]])
        names = export.to_lp(model, tmp_path / "m.lp", maximize=0, bounds=(-1, 1))
        objective, _ = solve_with_highs(tmp_path / "m.lp", relative_gap=1e-4)
        expected = dt.optimize(model, maximize="1e5*y0", bounds=(-1, 1)).y[0]
        actual = objective / names.objective_factor + names.objective_offset
        assert actual == pytest.approx(expected, abs=1e-7)


def test_objectives_and_constraints(solve_program):
    problem = {"minimize": "2*y0 - x0 + 7", "constraints": ["1.1 <= y0 <= 1.3", "x0 - x0 <= 1"]}
    assert solve_program(make_step_model(), **problem)[0] == pytest.approx(8.3)
    assert solve_program(make_step_model(), constraints=["y0 == 1.2"])[1] == pytest.approx([0.8])
    assert solve_program(make_step_model(), constraints=["y0 == 0.75"])[0] is None
    _, x, y = solve_program(make_step_model(), maximize=0, margin=1e-4)
    assert make_step_model().predict([x]) == pytest.approx(y) and y == pytest.approx([1.4999])


def test_predict_reproduces_file_solution_on_split(tmp_path):
    _, x, y = solve_file(
        make_step_model(), tmp_path / "m.lp", "highs", minimize="x0", constraints="y0>=1"
    )
    assert make_step_model().predict([x]) == pytest.approx(y) and y == pytest.approx(
        [1.5], abs=3e-5
    )


def test_rescaling_warns_and_objsense_is_optional(tmp_path):
    path = tmp_path / "m.mps"
    with pytest.warns(UserWarning, match="is negated"):
        assert export.to_mps(make_step_model(), path, maximize=0).objective_factor == -1
    assert "is negated" in path.read_text()
    with pytest.warns(UserWarning, match="the requested objective"):
        assert export.to_mps(make_step_model(), path, minimize="1e-6*y0").objective_factor == 1e6
    with pytest.warns(UserWarning, match=r"input 'x0' is 0 \+ 1e-12 \* scaled_x.0"):
        assert export.to_lp(make_step_model(1e-12), path).rescaled == {"scaled_x.0": (0, 1e-12)}
    assert export.to_mps(make_step_model(), path, maximize=0, objsense=True).objective_factor == 1
    assert FILE_SOLVERS["highs"](path)[0] == pytest.approx(1.5, abs=3e-5)


def test_failed_export_preserves_existing_file(tmp_path):
    path = tmp_path / "m.lp"
    path.write_text("old")
    with pytest.raises(ValueError, match="nothing"):
        export.to_lp(make_step_model(), path, maximize="nothing")
    with pytest.raises(ValueError, match="C identifier"):
        export.to_c(make_step_model(), path, name="*/ x")
    assert path.read_text() == "old"


def test_to_spec_rejects_network():
    with pytest.raises(TypeError, match="LP, MPS or C"):
        export.to_spec(dt.from_weights([[[1]], [[1]]], [[0], [0]]), (0, 1))


def test_spec_matches_documented_layout(tmp_path):
    rng = np.random.default_rng(5)
    model = make_random_tree(rng, 2, 2, 4)
    text = export.to_json(model, tmp_path / "spec.json", bounds=(-0.5, 0.5))
    spec = json.loads(text)
    assert text == (tmp_path / "spec.json").read_text() and text.startswith('{\n  "version": 1,')
    assert spec == export.to_spec(model, (-0.5, 0.5)) and export.SPEC_VERSION == 1
    assert " ".join(spec) == (
        "version kind n_features_in n_features_transformed n_targets transform_matrix "
        "categorical_features linear_features tree difftree"
    )
    tree, extras = spec["tree"], spec["difftree"]
    assert " ".join(tree) == "node_count is_leaf feature threshold left right leaf_params"
    assert " ".join(extras) == "version hardened bounds leaf_index leaf_cov"
    assert extras["bounds"] == [[-0.5, -0.5], [0.5, 0.5]]
    kept = [polytope.leaf for polytope in export.leaf_polytopes(model, (-0.5, 0.5))]
    everything = export.to_spec(model, (-0.5, 0.5), prune_empty=False)["tree"]["node_count"]
    assert tree["node_count"] == 2 * len(kept) - 1 < everything
    assert [export.leaf_from_binaries(spec, 0.6 * z) for z in np.eye(len(kept))] == kept
    with pytest.raises(ValueError, match="leaves"):
        export.leaf_from_binaries(spec, [1])

    transform, parameters = np.array(spec["transform_matrix"]), np.array(tree["leaf_params"])
    assert np.array_equal(transform[:, :2], np.eye(2)) and not parameters[:, 3:].any()
    assert [f for f in tree["feature"] if f >= 0] == list(range(2, len(kept) + 1))
    X = rng.uniform(-0.5, 0.5, (200, 2))
    for lifted, y, leaf_id in zip(X @ transform, model.predict(X), model.apply(X), strict=True):
        node = 0
        while not tree["is_leaf"][node]:
            left = lifted[tree["feature"][node]] <= tree["threshold"][node]
            node = tree["left" if left else "right"][node]
        assert extras["leaf_index"][node] == leaf_id
        np.testing.assert_allclose(np.r_[1, lifted] @ parameters[node], y, atol=1e-12)
    assert np.array_equal(export.predict_spec(text, X), model.predict(X))
    assert np.array_equal(dt.from_spec(spec).apply(X), model.apply(X))
    assert export.predict_spec(export.to_spec(make_step_model()), [0.5]).tolist() == [0.5]


def get_fast_math_flags():
    cpu = Path("/proc/cpuinfo")
    has_fma = platform.machine() == "x86_64" and cpu.exists() and " fma " in cpu.read_text()
    return [
        "-ffp-contract=fast",
        "-fassociative-math",
        "-fno-signed-zeros",
        "-fno-trapping-math",
    ] + (["-mfma"] if has_fma else [])


def compile_headers(models, directory, *flags):
    """One library from the headers of all the models: name -> (X -> values, Jacobians)."""
    source = "".join(
        f'#include "{export.to_c(model, directory / f"{name}.h")}.h"\n'
        f"LINKAGE void {name}(const double *x, double *y, double *jacobian) {{\n"
        f"  {name}_predict(x, y);\n  {name}_jacobian(x, jacobian);\n}}\n"
        f"LINKAGE const char *{name}_first(void) {{ return {name}_input_name(0); }}\n"
        for name, model in models.items()
    )
    (directory / "all.c").write_text(source)
    strict = ["-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror", "-O2", "-shared", "-fPIC"]
    subprocess.run([*flags, *strict, "all.c", "-o", "all.so"], cwd=directory, check=True)
    return ctypes.CDLL(str(directory / "all.so"))


@pytest.mark.parametrize(
    "compiler",
    [
        ["cc", "-std=c99", "-DLINKAGE="],
        ["cc", "-std=c99", "-DLINKAGE=", "-U__SSE2_MATH__"],
        ["c++", "-xc++", '-DLINKAGE=extern "C"'],
    ],
    ids=["C", "portable C", "C++"],
)
def test_c_header_matches_predict_on_splits(
    compiler, tmp_path, smooth_model, partially_smooth_model
):
    rng = np.random.default_rng(7)
    normal, name = rng.normal(size=6), 'a"; */ ??/ \\\n温度'
    models = {
        "step": replace_fields(make_step_model(), tmp_path / "model.json", input_names=[name]),
        "line": make_tree_model(make_leaf([2], 1), 0, 1),
        "oblique": make_tree_model(
            make_split(normal, 0.3, make_leaf(normal, 0), make_leaf(-normal, 9)), -1, 1
        ),
        "tree": make_random_tree(rng, 3, 2, 4),
        "deep": make_random_network(rng, (3, 6, 5, 2)),
        "plane": make_random_network(rng, (2, 2)),
        "smooth": smooth_model,
        "mixed": partially_smooth_model,
    }
    library = compile_headers(models, tmp_path, *compiler, *get_fast_math_flags())
    library.step_first.restype = ctypes.c_char_p
    assert library.step_first().decode() == name
    for label, model in models.items():
        X = rng.uniform(-1, 1, (200, model.n_features_in_))
        if label == "oblique":
            X -= np.outer(X @ normal - 0.3, normal) / (normal @ normal)
            assert 20 < model.apply(X).sum() < 180
        X[0] = 0.5
        y, jacobian = (
            np.empty((200, model.n_outputs_)),
            np.empty((200, model.n_outputs_ * X.shape[1])),
        )
        for rows in zip(X, y, jacobian, strict=True):
            library[label](*(ctypes.c_void_p(row.ctypes.data) for row in rows))
        np.testing.assert_allclose(y.ravel(), model.predict(X).ravel(), atol=1e-12)
        np.testing.assert_allclose(jacobian.ravel(), model.predict_jacobian(X).ravel(), atol=1e-12)


@pytest.fixture(scope="module")
def smooth_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("smooth") / "model.json"
    plain = make_random_network(np.random.default_rng(2), (2, 3, 3, 2))
    plain.save(path)
    network = json.loads(path.read_text())["network"]
    for layer in network["hidden"]:
        layer["bands"] = [0.5, 0, 0.25]
    return replace_fields(plain, path, network=network)


@pytest.fixture(scope="module")
def partially_smooth_model():
    X = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    options = {"tied_splits": True, "continuous": [1], "smoothness": 1, "hardening": True}
    tree = dt.DifferentiableTreeRegressor(2, leaf_type="affine", random_state=0, **options)
    return tree.fit(X, np.c_[X[:, 0] > 0, X[:, 1] ** 2])


def test_file_of_smooth_network_is_within_error_bound(smooth_model, solve_program):
    with pytest.raises(ValueError, match="K must be a positive integer"):
        solve_program(smooth_model, bounds=(-1, 1))
    error = export.pwl_error_bound(smooth_model, 3)
    for sense in ("minimize", "maximize"):
        _, x, y = solve_program(smooth_model, bounds=(-1, 1), K=3, **{sense: 0})
        difference = y - smooth_model.predict([x])[0]
        assert np.all((-error["under"] - 1e-4 <= difference) & (difference <= error["over"] + 1e-4))


def test_to_lp_rejects_partially_smooth_model(partially_smooth_model, tmp_path):
    with pytest.raises(ValueError, match="every output in hinge form"):
        export.pwl_error_bound(partially_smooth_model, 4)
    with pytest.raises(ValueError, match="every output in hinge form"):
        export.to_lp(partially_smooth_model, tmp_path / "m.lp", K=4)


def test_cli_output_matches_python_output(run, tmp_path):
    make_step_model().save(tmp_path / "model.json")
    problem = ["--maximize", "y0", "--subject-to", "y0 <= 1.3", "--bound", "x0=0.2:0.9"]
    options = {"maximize": "y0", "constraints": ["y0 <= 1.3"], "bounds": (0.2, 0.9)}
    for suffix, write in WRITERS.items():
        run("export", "model.json", "-o", f"command{suffix}", *problem)
        write(make_step_model(), tmp_path / "python", **options)
        assert (tmp_path / f"command{suffix}").read_text() == (tmp_path / "python").read_text()
    run("export", "model.json", "-o", "2nd unit.h")
    assert "model_2nd_unit_predict" in (tmp_path / "2nd unit.h").read_text()
    printed = run("export", "model.json", "-o", "-", "--format", "json").stdout
    assert json.loads(printed) == export.to_spec(make_step_model())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "m.txt"], "must end in"),
        (["-o", "./model.json"], "the model file itself"),
        (["-o", "m.h", "--maximize", "y0"], "does not apply"),
        (["-o", "m.lp", "--bound", "x0=1:0"], "'x0'"),
        (["-o", "missing/m.lp"], "missing"),
    ],
)
def test_cli_rejects_invalid_arguments(run, tmp_path, arguments, message):
    make_step_model().save(tmp_path / "model.json")
    assert message in run("export", "model.json", *arguments, code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]
    dt.load(tmp_path / "model.json")
