"""Small crisp models with known answers, and the solvers that read the exported files."""

import json
import re
import subprocess

import highspy
import numpy as np
import pyomo.environ as pyo
import pyscipopt

import difftree as dt
from difftree import export


def make_split(normal, threshold, left, right):
    return {"normal": normal, "threshold": threshold, "left": left, "right": right}


def make_leaf(slopes, intercepts):
    """`slopes` is (outputs, inputs)."""
    return {"slopes": np.atleast_2d(slopes), "intercepts": np.atleast_1d(intercepts)}


def make_tree_model(root, lo, hi):
    nodes, left, right = [], [], []

    def append_node(node):
        index = len(nodes)
        nodes.append(node), left.append(-1), right.append(-1)
        if "normal" in node:
            left[index], right[index] = append_node(node["left"]), append_node(node["right"])
        return index

    append_node(root)
    is_leaf = np.array(["normal" not in node for node in nodes])
    m, p = nodes[-1]["slopes"].shape
    columns = np.vstack([np.eye(p)] + [node["normal"] for node in nodes if "normal" in node])
    parameters = np.zeros((len(nodes), 1 + len(columns), m))
    for index in np.flatnonzero(is_leaf):
        parameters[index, 0] = nodes[index]["intercepts"]
        parameters[index, 1 : 1 + p] = nodes[index]["slopes"].T
    tree = {
        "node_count": len(nodes),
        "is_leaf": is_leaf,
        "feature": np.where(is_leaf, -1, p - 1 + np.cumsum(~is_leaf)),
        "threshold": [node.get("threshold") for node in nodes],
        "left": left,
        "right": right,
        "leaf_params": parameters,
    }
    sizes = {"n_features_in": p, "n_features_transformed": len(columns), "n_targets": m}
    extras = {"bounds": [np.broadcast_to(lo, p), np.broadcast_to(hi, p)]}
    return dt.from_spec(
        {"version": 1, **sizes, "transform_matrix": columns.T, "tree": tree, "difftree": extras}
    )


def make_step_model(scale=1.0):
    """y = x up to and including 0.5, and 2 - x beyond, for x in units of 1 / scale."""
    return make_tree_model(
        make_split([1], scale / 2, make_leaf([1 / scale], 0), make_leaf([-1 / scale], 2)), 0, scale
    )


def make_random_tree(rng, p, m, depth, boxes=False):
    """On [-1, 1]^p. With `boxes` the splits follow the axes and most slopes are 0."""

    def grow_subtree(levels):
        if levels == 0 or rng.random() < 0.1:
            used = rng.random(p) < (0.3 if boxes else 1)
            return make_leaf(rng.normal(size=(m, p)) * used, rng.normal(size=m))
        normal = np.eye(p)[rng.integers(p)] if boxes else rng.normal(size=p)
        return make_split(
            normal,
            normal @ rng.uniform(-0.8, 0.8, p),
            grow_subtree(levels - 1),
            grow_subtree(levels - 1),
        )

    return make_tree_model(grow_subtree(depth), -1, 1)


def make_random_network(rng, widths):
    weights = [rng.normal(size=widths[k : k + 2]) for k in range(len(widths) - 1)]
    return dt.from_weights(weights, [rng.normal(size=width) for width in widths[1:]])


def replace_fields(model, path, **fields):
    """The model with these fields of its file replaced."""
    model.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    return dt.load(path)


def _reset_threads():
    """HiGHS has one thread pool per process, and fails if the thread count changes."""
    highspy.Highs.resetGlobalScheduler(True)


PYOMO_SOLVERS = ["appsi_highs", "cbc", "glpk"]


def solve(model, objective, sense=pyo.maximize, solver="appsi_highs"):
    """Solve a Pyomo model, and return the optimum."""
    _reset_threads()
    model.del_component("objective")
    model.objective = pyo.Objective(expr=objective, sense=sense)
    options = {"threads": 1, "mip_rel_gap": 1e-9} if solver == "appsi_highs" else {}
    assert pyo.check_optimal_termination(pyo.SolverFactory(solver).solve(model, options=options))
    return pyo.value(model.objective)


def get_values(variables):
    return np.array([pyo.value(variable) for variable in variables.values()])


def solve_with_highs(path, relative_gap=1e-9):
    _reset_threads()
    solver = highspy.Highs()
    for option, value in [("output_flag", False), ("threads", 1), ("mip_rel_gap", relative_gap)]:
        solver.setOptionValue(option, value)
    assert solver.readModel(str(path)) == highspy.HighsStatus.kOk
    solver.run()
    if solver.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
        return None, {}
    assert solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
    solution = zip(solver.getLp().col_names_, solver.getSolution().col_value, strict=True)
    return solver.getObjectiveValue(), dict(solution)


def solve_with_cbc(path):
    solution_path = path.with_suffix(".cbc")
    solution_path.unlink(missing_ok=True)
    command = ["cbc", path, "solve", "printingOptions", "all", "solution", solution_path]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "###" not in log and solution_path.exists(), log
    status, *lines = solution_path.read_text().splitlines()
    if "infeasible" in status.lower():
        return None, {}
    assert status.startswith("Optimal"), log
    entries = (line.removeprefix("**").split() for line in lines)
    return float(status.split()[-1]), {entry[1]: float(entry[2]) for entry in entries}


def solve_with_glpk(path):
    solution_path = path.with_suffix(".glpk")
    command = ["glpsol", "--lp" if path.suffix == ".lp" else "--freemps", path, "-o", solution_path]
    subprocess.run(command, check=True, capture_output=True)
    report = solution_path.read_text()
    if not re.search(r"Status: +(INTEGER )?OPTIMAL", report):
        return None, {}
    entries = re.findall(r"^ *\d+ (\S+)\s+(?:\*|B|N[LUFS])? +(\S+)", report, re.MULTILINE)
    objective = float(re.search(r"objective = (\S+)", report)[1])
    return objective, {name: float(value) for name, value in entries}


def solve_with_scip(path):
    solver = pyscipopt.Model()
    solver.hideOutput()
    solver.readProblem(str(path))
    solver.optimize()
    if solver.getStatus() == "infeasible":
        return None, {}
    assert solver.getStatus() == "optimal"
    return solver.getObjVal(), {v.name: solver.getVal(v) for v in solver.getVars()}


#: Each takes an LP or MPS file, and returns the optimum (None if infeasible) and values by name.
FILE_SOLVERS = {
    "highs": solve_with_highs,
    "cbc": solve_with_cbc,
    "glpk": solve_with_glpk,
    "scip": solve_with_scip,
}
WRITERS = {".lp": export.to_lp, ".mps": export.to_mps}


def solve_file(model, path, solver, **problem):
    """Write and solve a file. Returns the optimum, inputs and outputs in the user's units."""
    names = WRITERS[path.suffix](model, path, **problem)
    objective, solution = FILE_SOLVERS[solver](path)
    if objective is None:
        return None, None, None
    for name, (origin, unit) in names.rescaled.items():
        solution[name] = origin + unit * solution[name]
    x, y = ([solution[name] for name in side] for side in (names.inputs, names.outputs))
    return objective / names.objective_factor + names.objective_offset, x, y
