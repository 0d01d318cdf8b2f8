import lightgbm
import numpy as np
import onnx
import onnxruntime
import pytest
from discrete_support import KINDS, make_model, make_table
from export_support import make_leaf, make_random_network, make_random_tree, make_tree_model

import difftree as dt
from difftree import export

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (300, 3))
Y = np.c_[abs(X[:, 0] + X[:, 1]) + X[:, 2], X[:, 0] > 0.2]


def fit_hardened_tree(**options):
    return dt.DifferentiableTreeRegressor(
        2, leaf_type="affine", hardening=True, n_epochs=5, random_state=0, **options
    ).fit(X, Y)


def import_booster(y=Y[:, 0], **options):
    booster = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1, **options).fit(X, y)
    return dt.from_lightgbm(booster)


MODELS = {
    "oblique tree": lambda: make_random_tree(np.random.default_rng(1), 3, 2, 5),
    "one leaf": lambda: make_tree_model(make_leaf([1, 2, 3], 4), -1, 1),
    "cart": lambda: dt.CartRegressor().fit(X, Y),
    "hardened tree": fit_hardened_tree,
    "tree with hinges": lambda: fit_hardened_tree(tied_splits=True, continuous=[0]),
    "network": lambda: make_random_network(np.random.default_rng(1), [3, 5, 4, 2]),
    "skip connections": lambda: dt.ReluNetworkRegressor((3, 2), random_state=0).fit(X, Y),
    "C1 hinges": lambda: dt.HingeRegressor(4, smoothness=1, random_state=0).fit(X, Y),
    "exponential link": lambda: import_booster(Y[:, 0] + 1, objective="poisson"),
    "square link": lambda: import_booster(reg_sqrt=True),
    "linear leaves": lambda: import_booster(linear_tree=True, num_leaves=4),
    "ensemble without splits": lambda: import_booster(np.ones(len(X))),
}


def open_session(model, path):
    export.to_onnx(model, path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


@pytest.mark.parametrize("name", MODELS)
def test_runtime_matches_predict(name, tmp_path):
    model, rows = MODELS[name](), np.r_[X, 2 * X]
    (actual,) = open_session(model, tmp_path / "m.onnx").run(["Y"], {"X": rows})
    np.testing.assert_allclose(actual, model.predict(rows).reshape(len(rows), -1), atol=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_optimum_on_a_split_reaches_the_same_leaf(seed, tmp_path):
    model = make_random_tree(np.random.default_rng(seed), 5, 1, 4)
    rows = np.array([dt.optimize(model, **{sense: 0}).x for sense in ("minimize", "maximize")])
    (actual,) = open_session(model, tmp_path / "m.onnx").run(None, {"X": rows})
    np.testing.assert_allclose(actual[:, 0], model.predict(rows), atol=1e-12)


@pytest.mark.parametrize("kind", [*KINDS, "classifier"])
def test_categorical_inputs_take_labels(kind, tmp_path):
    model, (table, _) = make_model(kind), make_table(40, seed=1)
    session = open_session(model, tmp_path / "m.onnx")
    feeds = {name: table[[name]].to_numpy(object if name == "fluid" else float) for name in table}
    np.testing.assert_allclose(session.run(None, feeds)[0][:, 0], model.predict(table), atol=1e-12)
    for name, label in [("fluid", "water"), ("catalyst", 3)]:
        with pytest.raises(Exception, match="out of data bounds"):
            session.run(None, feeds | {name: np.full_like(feeds[name], label)})


def test_command_writes_a_network_that_from_onnx_reads(run, tmp_path):
    model = MODELS["network"]()
    model.save(tmp_path / "m.json")
    run("export", "m.json", "-o", "m.onnx")
    np.testing.assert_allclose(dt.from_onnx(tmp_path / "m.onnx").predict(X), model.predict(X))
    assert "--bound" in run("export", "m.json", "-o", "m.onnx", "--bound", "x0=0:1", code=2).stderr
