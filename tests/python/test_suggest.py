"""suggest_runs: designs, constraints on inputs, and the number of runs to known optima."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import qmc

import difftree as dt

UNIT_SQUARE = {"a": (0, 1), "b": (0, 1)}
SEEDS = range(3)


def make_runs(simulate, inputs, run_count, n_runs=1, **options):
    runs = []
    while len(runs) < run_count:
        rows = dt.suggest_runs(inputs, runs, n_runs=n_runs, **options)
        runs += [row | (simulate(**row) or {}) for row in rows]
        assert len(rows) == n_runs
    return pd.DataFrame(runs)


def simulate_bowl(a, b):
    return {"y": 1 + (a - 0.3) ** 2 + 2 * (b - 0.6) ** 2}


def test_design_without_runs_is_a_latin_hypercube_with_balanced_levels():
    inputs = {"T": (310, 390), "n": range(2, 12, 2), "fluid": ["x", "y"], "fixed": (3, 3)}
    design = pd.DataFrame(dt.suggest_runs(inputs, n_runs=20, random_state=1))
    assert sorted((design["T"] - 310) // 4) == list(range(20))
    assert design["n"].value_counts().to_dict() == dict.fromkeys(inputs["n"], 4)
    assert design["fluid"].value_counts().tolist() == [10, 10]
    assert design["n"].dtype == np.int64 and (design["fixed"] == 3).all()


def test_design_separates_points_better_than_random_latin_hypercubes():
    design = pd.DataFrame(dt.suggest_runs(UNIT_SQUARE, n_runs=30))
    others = [pdist(qmc.LatinHypercube(2, seed=seed).random(30)).min() for seed in range(20)]
    assert pdist(design).min() > max(others)


def test_result_depends_only_on_arguments():
    table = make_runs(simulate_bowl, UNIT_SQUARE, 8, minimize="y")
    expected = dt.suggest_runs(UNIT_SQUARE, table, minimize="y", n_runs=3)
    reordered = table[["y", "b", "a"]].assign(note="text")
    for runs in (table, table.to_dict("records"), reordered):
        assert dt.suggest_runs(UNIT_SQUARE, runs, minimize="y", n_runs=3) == expected
    assert dt.suggest_runs(UNIT_SQUARE, random_state=1) != dt.suggest_runs(UNIT_SQUARE)


@pytest.mark.parametrize("seed", SEEDS)
def test_spring_design_is_solved_from_infeasible_runs(seed):
    def simulate_spring(wire, coil, turns):
        return {
            "mass": (turns + 2) * coil * wire**2,
            "deflection": 71785 * wire**4 / (coil**3 * turns),
            "shear": (4 * coil - wire) * coil / (12566 * (coil - wire) * wire**3)
            + 1 / (5108 * wire**2),
        }

    inputs = {"wire": (0.05, 0.2), "coil": (0.25, 1.3), "turns": (2, 15)}
    options = {"minimize": "mass", "constraints": ["deflection <= 1", "1 >= shear"]}
    table = make_runs(simulate_spring, inputs, 25, random_state=seed, **options)
    assert table.query("deflection <= 1 and shear <= 1")["mass"].min() < 0.0126652 * 1.005


@pytest.mark.parametrize("seed", SEEDS)
def test_mixed_inputs_with_failures_reach_the_optimum(seed):
    def simulate(kind, n, a, b):
        offset, center = {"p": (0.3, 0.2), "q": (0.0, 0.7), "r": (0.15, 0.5)}[kind]
        value = offset + 3 * (a - center) ** 2 + (b - 0.3) ** 2 + 0.05 * (n - 4) ** 2
        return None if a + b > 1.25 else {"y": 2 - value}

    inputs = {"kind": ["p", "q", "r"], "n": range(1, 9)} | UNIT_SQUARE
    table = make_runs(simulate, inputs, 55, maximize="y", random_state=seed)
    best = table.loc[table["y"].idxmax()]
    assert (best["kind"], best["n"]) == ("q", 4) and best["y"] > 1.99
    assert table["y"].isna().mean() < 0.4


@pytest.mark.parametrize("seed", SEEDS)
def test_search_leaves_a_converged_local_optimum(seed):
    def simulate(a, b):
        wide = math.exp(-((a - 0.45) ** 2 + (b - 0.5) ** 2) / 0.08)
        return {"y": wide + 1.5 * math.exp(-((a - 0.9) ** 2 + (b - 0.1) ** 2) / 0.02)}

    assert make_runs(simulate, UNIT_SQUARE, 60, maximize="y", random_state=seed)["y"].max() > 1.5


@pytest.mark.parametrize("seed", SEEDS)
def test_expressions_combine_inputs_and_outputs(seed):
    def simulate(a, b):
        return {"heat": 1 + a + 2 * b, "power": 1 + a**2 + b**2}

    options = {"maximize": "heat / power - 0.1 * a", "constraints": ["heat <= 2 + b"]}
    table = make_runs(simulate, UNIT_SQUARE, 25, random_state=seed, **options)
    a, b = np.meshgrid(*[np.linspace(0, 1, 801)] * 2)
    grid = pd.DataFrame({"a": a.ravel(), "b": b.ravel()} | simulate(a.ravel(), b.ravel()))
    found, expected = (
        rows.query(options["constraints"][0]).eval(options["maximize"]).max()
        for rows in (table, grid)
    )
    assert found == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("objective", [{"minimize": "y"}, {}])
def test_every_suggestion_satisfies_mixture_constraints(objective):
    def simulate(a, b, c, kind):
        return {"y": 1 + (a - 0.5) ** 2 + (b - 0.1) ** 2 + (c - 0.4) ** 2}

    inputs = dict.fromkeys("abc", (0, 1)) | {"kind": ["p", "q", "r"]}
    constraints = ["a + b + c == 1", "a * c <= 0.21", "b >= 0.05", "kind != 'q'", "y <= 5"]
    table = make_runs(simulate, inputs, 32, n_runs=4, constraints=constraints, **objective)
    np.testing.assert_allclose(table[list("abc")].sum(axis=1), 1, atol=1e-11)
    assert len(table.query("a * c <= 0.21 and b >= 0.05 and kind != 'q' and a >= 0")) == 32
    assert not table.duplicated().any()
    assert not objective or table["y"].min() < 1.001


def test_integer_equality_holds_in_a_large_space():
    inputs = dict.fromkeys("abcde", range(101))
    options = {"minimize": "y", "constraints": "a + b + c + d + e == 100"}
    table = make_runs(
        lambda **x: {"y": sum((v - 20) ** 2 for v in x.values())}, inputs, 50, **options
    )
    assert (table[list(inputs)].sum(axis=1) == 100).all()
    assert table["y"].min() <= 4


def test_discrete_space_is_exhausted_without_repeats():
    inputs, constraints = {"i": range(-2, 3), "j": range(-2, 3)}, ["i^2 + j^2 <= 4"]
    rows = dt.suggest_runs(inputs, constraints=constraints, n_runs=20)
    assert len({tuple(row.values()) for row in rows}) == len(rows) == 13
    assert dt.suggest_runs(inputs, constraints=constraints, pending=rows) == []


def test_pending_runs_are_avoided():
    table = make_runs(simulate_bowl, UNIT_SQUARE, 6, minimize="y")
    pending = []
    for _ in range(5):
        pending += dt.suggest_runs(UNIT_SQUARE, table, minimize="y", pending=pending)
    assert pdist(pd.DataFrame(pending)).min() > 1e-3


def test_noisy_runs_concentrate_near_the_optimum():
    regrets = []
    for seed in range(5):
        rng = np.random.default_rng(seed)

        def simulate(a, b, rng=rng):
            return {"y": simulate_bowl(a, b)["y"] + 0.03 * rng.normal()}

        table = make_runs(simulate, UNIT_SQUARE, 40, minimize="y", random_state=seed)
        regrets.append(np.median(simulate_bowl(table["a"], table["b"])["y"][20:]) - 1)
    assert np.median(regrets) < 0.05  # The median over the square is 0.25.


def test_refinement_places_runs_where_the_output_varies():
    def simulate(a, b):
        return {"y": math.exp(-((a - 0.25) ** 2 + (b - 0.25) ** 2) / 0.03) + 0.1 * a}

    table = make_runs(simulate, UNIT_SQUARE, 64, n_runs=8)
    assert len(table.query("a < 0.5 and b < 0.5")) > 1.3 * 64 / 4


@pytest.mark.parametrize(
    "values",
    [[2.0] * 12, [0.0] * 12, [math.nan] * 12, [1.0] + [math.inf] * 11, [1e-200, 1e200, -3.0] * 4],
    ids=["constant", "zero", "all failed", "one success", "extreme"],
)
@pytest.mark.parametrize("objective", [{"minimize": "y"}, {"maximize": "y * a"}, {}])
def test_degenerate_outputs_give_new_points(values, objective):
    rows = dt.suggest_runs(UNIT_SQUARE, n_runs=6) * 2
    runs = [row | {"y": value} for row, value in zip(rows, values, strict=True)]
    suggested = pd.DataFrame(dt.suggest_runs(UNIT_SQUARE, runs, n_runs=3, **objective))
    assert suggested.shape == (3, 2) and suggested.stack().between(0, 1).all()
    assert pdist(pd.concat([suggested, pd.DataFrame(rows[:6])])).min() > 0


def test_runs_outside_narrowed_ranges_inform_the_search():
    table = make_runs(simulate_bowl, UNIT_SQUARE, 15, minimize="y")
    narrowed = {"a": (0.5, 0.8), "b": (0.2, 0.9)}
    runs = table.to_dict("records")
    for _ in range(4):
        (row,) = dt.suggest_runs(narrowed, runs, minimize="y")
        assert 0.5 <= row["a"] <= 0.8 and 0.2 <= row["b"] <= 0.9
        runs.append(row | simulate_bowl(**row))
    assert min(run["y"] for run in runs[15:]) < 1.04 * 1.01


def test_long_table_gives_a_point_near_the_optimum():
    table = pd.DataFrame(np.random.default_rng(0).random((3000, 2)), columns=["a", "b"])
    table["y"] = simulate_bowl(table["a"], table["b"])["y"] - 1
    rows = dt.suggest_runs(UNIT_SQUARE, table, minimize="y", n_runs=4)
    assert min(simulate_bowl(**row)["y"] for row in rows) - 1 < table["y"].min() / 10


ONE_RUN = [{"a": 0.5, "b": 0.5, "y": 1.0}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": {"a": (1, 0)}}, "input 'a'.*lo <= hi"),
        ({"inputs": {"a": (0, math.inf)}}, "input 'a'.*finite"),
        ({"inputs": {"a": (1, 2, 3)}}, r"inputs\['a'\]"),
        ({"inputs": {"a": range(0)}}, "non-empty range"),
        ({"inputs": {"a": ["x", "x"]}}, "level 'x' twice"),
        ({"inputs": {}}, "between 1 and 100"),
        ({"minimize": "y", "maximize": "y"}, "not both"),
        ({"runs": ONE_RUN, "minimize": "z"}, "no column 'z'"),
        ({"runs": [{"a": 0.5, "y": 1}]}, "row 0: the input 'b' is missing"),
        ({"runs": [{"a": math.nan, "b": 0, "y": 1}]}, "runs.*'a'"),
        ({"runs": ONE_RUN * 2 + [{"a": 0, "b": 0, "y": "1,5"}]}, "row 2: output 'y'"),
        ({"inputs": {"a": ["x"]}, "runs": [{"a": "z"}]}, "input 'a' must be one of.*'z'"),
        ({"constraints": ["a + b >= 3"]}, "no point.*a \\+ b >= 3"),
        ({"constraints": ["a +"]}, "position"),
        ({"n_runs": 0}, "n_runs"),
        ({"n_runs": 10**6}, "limit"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        dt.suggest_runs(**({"inputs": UNIT_SQUARE} | arguments))


def test_run_counter_is_not_an_output():
    inputs = {"x": (0, 1)}
    runs = pd.DataFrame({"x": np.linspace(0, 1, 14)}).eval("y = x * x")
    runs.loc[runs["x"] > 0.5, "y"] = math.nan
    numbered = runs.assign(run=range(1, 15))
    assert dt.suggest_runs(inputs, numbered, n_runs=3) == dt.suggest_runs(inputs, runs, n_runs=3)
    assert len(dt.suggest_runs(inputs, numbered, minimize="run")) == 1
