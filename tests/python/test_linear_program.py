"""The library's own LP solver against HiGHS."""

import highspy
import numpy as np
import pytest

from difftree import _core


def maximize_each_with_highs(A, row_lo, row_hi, lo, hi, objectives):
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("presolve", "off")
    columns = np.arange(len(lo))
    solver.addVars(len(lo), lo, hi)
    for row, low, high in zip(A, row_lo, row_hi, strict=True):
        solver.addRow(low, high, len(lo), columns, row)
    maxima = []
    for c in objectives:
        solver.changeColsCost(len(lo), columns, -c)
        solver.run()
        solved = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
        maxima.append(-solver.getObjectiveValue() if solved else -np.inf)
    return np.array(maxima)


def draw_program(rng, kind):
    n, m = rng.integers(1, 13), rng.integers(1, 40)
    if kind == "wide":
        n, m = rng.integers(30, 80), rng.integers(1, 60)
    lo, hi = -np.ones(n), np.ones(n)
    if kind in ("degenerate", "cone"):
        A = rng.integers(-1, 2, (m, n)).astype(float)
        A = np.vstack([A, 2 * A[:3], -A[:2]])
        C = rng.integers(-1, 2, (6, n)).astype(float)
        centre = rng.integers(-1, 2, n).astype(float)
        slack = rng.integers(0, 2, len(A)) * (kind == "degenerate")
    else:
        A, C, centre = rng.normal(size=(m, n)), rng.normal(size=(6, n)), rng.uniform(-1, 1, n)
        slack = rng.uniform(-0.5 * (kind == "loose"), 1, m)
    row_hi = A @ centre + slack
    row_lo = np.where(rng.random(len(A)) < 0.2, A @ centre - rng.integers(1, 3), -np.inf)
    if kind == "equalities":
        row_lo[: n // 2] = row_hi[: n // 2] = (A @ centre)[: n // 2]
        fixed = rng.random(n) < 0.3
        lo[fixed] = hi[fixed] = centre[fixed]
    C[3] = 0
    return A, row_lo, row_hi, lo, hi, C


@pytest.mark.parametrize("kind", ["plain", "loose", "degenerate", "cone", "equalities", "wide"])
def test_agrees_with_highs_as_rows_and_objectives_change(kind):
    rng = np.random.default_rng(0)
    for _ in range(15 if kind == "wide" else 60):
        A, row_lo, row_hi, lo, hi, C = draw_program(rng, kind)
        units = 2.0 ** rng.integers(-40, 40, len(lo))
        program = _core.LinearProgram(lo * units, hi * units)
        program.add_rows(A / units, row_lo, row_hi)
        for m in (len(A), len(A) // 2):
            program.truncate_rows(m)
            statuses, values, bounds, points = program.maximize_each(C / units)
            expected = maximize_each_with_highs(A[:m], row_lo[:m], row_hi[:m], lo, hi, C)
            if np.isinf(expected[0]):
                assert set(statuses) == {"infeasible"}
                continue
            assert set(statuses) == {"optimal"}
            np.testing.assert_allclose(values, expected, atol=1e-6)
            np.testing.assert_allclose(bounds, values, atol=1e-8)
            activity = points / units @ A[:m].T
            assert np.all((activity <= row_hi[:m] + 1e-9) & (activity >= row_lo[:m] - 1e-9))


@pytest.mark.parametrize(("width", "status"), [(1e-10, "optimal"), (-1e-10, "infeasible")])
def test_lp_distinguishes_thin_slab_from_empty_slab(width, status):
    normal = np.array([0.3, -0.7, 0.2])
    program = _core.LinearProgram(-np.ones(3), np.ones(3))
    program.add_rows(np.array([normal, -normal]), [-np.inf] * 2, [0.1 + width, -0.1])
    assert program.maximize_each(np.ones((1, 3)))[0] == [status]


def test_lp_is_accurate_for_narrow_box_with_large_offset():
    program = _core.LinearProgram([1e9, 0], [1e9 + 1, 1e-12])
    program.add_rows(np.array([[1, 1e12]]), [-np.inf], [1e9 + 1.25])
    _, _, bounds, points = program.maximize_each(np.array([[2, 1e12]]))
    np.testing.assert_allclose(points[0] - [1e9, 0], [1, 0.25e-12], rtol=1e-9)
    assert 0 <= bounds[0] - (2e9 + 2.25) < 1e-5
