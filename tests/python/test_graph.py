import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import lsq_linear, minimize
from scipy.sparse.linalg import spsolve
from sklearn.exceptions import ConvergenceWarning

import difftree as dt
from difftree.sobolev import graph_energy, smooth_graph


def make_random_graph(seed, nodes, edges, d=1):
    """Return a graph with loops, repeated edges, zero weights and isolated nodes."""
    rng = np.random.default_rng(seed)
    ends = rng.integers(0, nodes, (edges, 2))
    return ends, rng.normal(size=(nodes, d)), rng.choice([0, 0.1, 1, 2.5], edges)


def make_grid_edges(side):
    nodes = np.arange(side * side).reshape(side, side)
    pairs = [(nodes[:-1], nodes[1:]), (nodes[:, :-1], nodes[:, 1:])]
    return np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])


def make_incidence_matrix(edges, nodes):
    identity = sparse.identity(nodes, format="csr")
    return identity[edges[:, 0]] - identity[edges[:, 1]]


def test_graph_energy_matches_incidence_matrix_formula():
    edges, values, weights = make_random_graph(0, 20, 50, d=3)
    lengths = np.linalg.norm(make_incidence_matrix(edges, 20) @ values, axis=1)
    assert graph_energy(edges, values, weights) == pytest.approx(weights @ lengths**2)
    assert graph_energy(edges, values, penalty="tv") == pytest.approx(lengths.sum())
    assert graph_energy([(0, 1), (1, 2)], [-1, -1, 1]) == 4
    assert graph_energy([], [1.0]) == 0


@pytest.mark.parametrize("weight", [0, 0.3, 100, 1e6])
@pytest.mark.parametrize("shape", ["grid", "random"])
def test_quadratic_smoothing_matches_a_direct_solve(shape, weight):
    edges, values, weights = make_random_graph(1, 900, 1740, d=2)
    edges = make_grid_edges(30) if shape == "grid" else edges
    D = make_incidence_matrix(edges, 900)
    system = sparse.identity(900) + weight * D.T @ sparse.diags(weights) @ D
    smoothed = smooth_graph(edges, values, weight, weights)
    np.testing.assert_allclose(smoothed, spsolve(system.tocsc(), values), atol=1e-8)


@pytest.mark.parametrize(("penalty", "d"), [("h1", 1), ("tv", 1), ("tv", 2)])
@pytest.mark.parametrize("weight", [1e14, 1e22, 1e300])
def test_large_weight_gives_component_means(penalty, d, weight):
    values = np.random.default_rng(0).normal(size=(2, 100, d))
    edges = np.vstack([make_grid_edges(10), make_grid_edges(10) + 100])
    smoothed = smooth_graph(edges, values.reshape(200, d), weight, penalty=penalty)
    np.testing.assert_allclose(smoothed, np.repeat(values.mean(axis=1), 100, axis=0), atol=1e-9)


@given(seed=st.integers(0, 1000), size=st.sampled_from([15, 40, 90]), weight=st.floats(0.05, 5))
def test_total_variation_matches_its_dual_program(seed, size, weight):
    edges, values, weights = make_random_graph(seed, 25, size)
    y = values[:, 0].round(seed % 3)
    D = make_incidence_matrix(edges, 25).toarray() * weights[:, None] * weight / 2
    dual = lsq_linear(D.T, y, bounds=(-1, 1), method="bvls", tol=1e-14, max_iter=10_000)
    smoothed = smooth_graph(edges, y, weight, weights, "tv")
    np.testing.assert_allclose(smoothed, y - D.T @ dual.x, atol=1e-7)


def test_total_variation_on_chain_matches_smoother():
    n = 20_000
    x = np.arange(n)[:, None]
    y = np.sign(np.sin(x[:, 0] / 900)) + np.random.default_rng(0).normal(size=n)
    edges = np.column_stack([np.arange(n - 1), np.arange(1, n)])
    one, two = (smooth_graph(edges, y, 30, penalty="tv", n_jobs=jobs) for jobs in (1, 2))
    np.testing.assert_array_equal(one, two)
    np.testing.assert_allclose(one, dt.SobolevSmoother("tv", 30, n).fit(x, y).predict(x), atol=1e-6)


@pytest.mark.parametrize("d", [2, 3, 5])
def test_collinear_vectors_match_scalar_smoothing(d):
    rng = np.random.default_rng(d)
    y, direction = rng.normal(size=144), rng.normal(size=d)
    direction /= np.linalg.norm(direction)
    smoothed = smooth_graph(make_grid_edges(12), np.outer(y, direction) + 7, 0.8, penalty="tv")
    expected = np.outer(smooth_graph(make_grid_edges(12), y, 0.8, penalty="tv"), direction) + 7
    np.testing.assert_allclose(smoothed, expected, atol=1e-6)


def test_vector_total_variation_matches_a_constrained_solver():
    edges, values, weights = make_random_graph(3, 8, 14, d=2)
    D = make_incidence_matrix(edges, 8).toarray() * weights[:, None] * 0.6

    def compute_primal(flows):
        return values - D.T @ flows.reshape(14, 2)

    dual = minimize(
        lambda flows: (
            np.sum(compute_primal(flows) ** 2),
            -2 * (D @ compute_primal(flows)).ravel(),
        ),
        np.zeros(28),
        jac=True,
        constraints={"type": "ineq", "fun": lambda z: 1 - np.sum(z.reshape(14, 2) ** 2, axis=1)},
        options={"ftol": 1e-14, "maxiter": 500},
    )
    smoothed = smooth_graph(edges, values, 1.2, weights, "tv")
    np.testing.assert_allclose(smoothed, compute_primal(dual.x), atol=1e-5)


def test_max_iterations_emits_convergence_warning():
    values = np.random.default_rng(0).normal(size=(400, 2))
    with pytest.warns(ConvergenceWarning, match="max_iterations=2"):
        smooth_graph(make_grid_edges(20), values, 2.0, penalty="tv", max_iterations=2)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("edges", edges) for edges in ([(0, 3)], [(0, -1)], [(0.5, 1)], [0, 1], [(0, 1), (2,)])],
        *[("values", [0, np.nan, 1]), ("values", np.zeros((3, 1, 1))), ("weight", -1.0)],
        *[("weights", [-1.0]), ("weights", []), ("weights", [np.inf]), ("penalty", "h2")],
    ],
)
def test_invalid_argument_error_names_argument(name, value):
    arguments = {"edges": [(0, 1)], "values": [0.0, 1, 2], "weight": 1.0} | {name: value}
    with pytest.raises(ValueError, match=name):
        smooth_graph(**arguments)
