import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path

import difftree
from difftree import plot


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (400, 3)), columns=["idle", "$a_", "b$"])
    y = np.sin(3 * X["$a_"]) + X["b$"] ** 2 + 0.05 * rng.normal(size=400)
    return X, y.rename("cost $")


@pytest.fixture(scope="module")
def tree(data):
    options = {"depth": 3, "leaf_type": "affine", "hardening": True, "random_state": 0}
    return difftree.DifferentiableTreeRegressor(**options).fit(*data)


def get_polygons(ax):
    return [path.vertices for path in ax.collections[0].get_paths()]


def compute_area(corners):
    x, y = corners.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def test_parity_and_residuals_show_the_predictions(tree, data, ax):
    X, y = data
    assert plot.parity(tree, X, y, ax=ax) is ax
    assert np.array_equal(ax.lines[-1].get_xydata(), np.column_stack([y, tree.predict(X)]))
    plot.parity(tree, X, y, "cost $", residuals=True, ax=ax)
    assert np.array_equal(ax.lines[-1].get_ydata(), y - tree.predict(X))


def test_calibration_counts_rows_inside_the_intervals(tree, data, ax):
    X, y = data
    for level, coverage in plot.calibration(tree, X, y, ax=ax).lines[-1].get_xydata():
        lo, hi = tree.predict_interval(X, level=level)
        assert coverage == pytest.approx(np.mean((lo <= y) & (y <= hi)))


def test_each_polygon_is_one_leaf(tree, ax, tmp_path):
    plot.partition(tree, bounds={"idle": 0.25}, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == ("$a_", "b$", "at idle = 0.25")
    points = np.random.default_rng(1).uniform(-0.95, 0.95, (3000, 2))
    leaves = tree.apply(np.column_stack([np.full(3000, 0.25), points]))
    inside = np.array([Path(corners).contains_points(points) for corners in get_polygons(ax)])
    assert np.all(inside.sum(axis=0) == 1)
    assert len(set(zip(inside.argmax(axis=0), leaves, strict=True))) == len(set(leaves))
    ax.figure.savefig(tmp_path / "dollars.png")


def test_network_is_affine_on_each_polygon(ax):
    rng = np.random.default_rng(2)
    weights = [rng.normal(size=shape) for shape in [(2, 6), (6, 5), (5, 1)]]
    network = difftree.from_weights(weights, [rng.normal(size=w.shape[1]) for w in weights])
    cells = get_polygons(plot.partition(network, [0, 1], bounds=(-2, 2), ax=ax))
    assert sum(map(compute_area, cells)) == pytest.approx(16)
    for corners in cells:
        centre = network.predict(corners.mean(axis=0, keepdims=True))
        assert centre == pytest.approx(network.predict(corners).mean(), abs=1e-9)


def test_slope_matches_the_jacobian_and_marks_jumps(tree, ax):
    plot.slope(tree, "$a_", bounds={"idle": 0, "b$": 0.3}, ax=ax)
    x, slopes = ax.lines[0].get_xydata()[~np.isnan(ax.lines[0].get_xdata())].T
    line = np.column_stack([np.zeros_like(x), x, np.full_like(x, 0.3)])
    assert np.array_equal(slopes, tree.predict_jacobian(line)[:, 1])
    jumps = [segment[0, 0] for segment in ax.collections[0].get_segments()]
    assert len(jumps) == len(set(tree.apply(line))) - 1


def test_classifier_plots_select_class_by_label(data, ax):
    X, y = data
    labels = np.where(y > 0.3, "high", "low")
    model = difftree.DifferentiableTreeClassifier(depth=2, random_state=0).fit(X, labels)
    assert plot.calibration(model, X, labels, ax=ax).lines[-1].get_ydata()[-1] > 0.9
    field = plot.partition(model, ["$a_", "b$"], "high", ax=ax).images[0].get_array()
    assert field[75, 110] > 0.9 > 0.1 > field[75, 40]


def test_errors_name_the_argument(tree, data, ax):
    with pytest.raises(ValueError, match="output"):
        plot.parity(tree, *data, output=-1, ax=ax)
    with pytest.raises(ValueError, match="inputs"):
        plot.partition(tree, ["idle", "idle"], ax=ax)
