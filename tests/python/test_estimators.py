"""What every estimator promises: saving, pickling, threads, forks, and fits that fail cleanly."""

import copy
import json
import multiprocessing
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier

import difftree as dt

QUICK_OPTIONS = {"depth": 2, "n_epochs": 20, "random_state": 0}
HARDENING_OPTIONS = {**QUICK_OPTIONS, "leaf_type": "affine", "hardening": True}
ESTIMATORS = {
    "soft": dt.DifferentiableTreeRegressor(**QUICK_OPTIONS),
    "hardened": dt.DifferentiableTreeRegressor(**HARDENING_OPTIONS),
    "smooth": dt.DifferentiableTreeRegressor(
        **HARDENING_OPTIONS, tied_splits=True, continuous=True, smoothness=1
    ),
    "forest": dt.DifferentiableForestRegressor(n_estimators=2, **QUICK_OPTIONS),
    "classifier": dt.DifferentiableTreeClassifier(**QUICK_OPTIONS),
    "forest_classifier": dt.DifferentiableForestClassifier(n_estimators=2, **QUICK_OPTIONS),
    "hinge": dt.HingeRegressor(n_hinges=3, random_state=0),
    "network": dt.ReluNetworkRegressor(hidden=(3, 2), random_state=0),
    "cart": dt.CartRegressor(),
    "smoother": dt.SobolevSmoother(n_knots=8),
}
FORMAT_1_DIRECTORY = Path(__file__).parent / "format_1"


def make_data(name):
    X = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (120, 2)), columns=["a", "b"])
    y = (np.sin(3 * X.a) + X.b**2).rename("y")
    if is_classifier(ESTIMATORS[name]):
        y = pd.Series(np.where(y > 0.3, "high", "low"), name="y")
    return X[["a"]] if name == "smoother" else X, y


def fit_estimator(name):
    return clone(ESTIMATORS[name]).fit(*make_data(name))


def predict_values(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def assert_contains_keys(actual, expected):
    """Assert that `actual` has every key of `expected`, at any depth, with the same value."""
    if not isinstance(expected, dict):
        assert actual == expected
        return
    for key, value in expected.items():
        assert_contains_keys(actual[key], value)


def fit_and_predict(name):
    return predict_values(fit_estimator(name), make_data(name)[0])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_model_round_trips_through_file_and_pickle(name, tmp_path):
    model, X = fit_estimator(name), make_data(name)[0]
    model.save(tmp_path / "model.json")
    loaded = dt.load(tmp_path / "model.json")
    for restored in loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert type(restored) is type(model)
        assert restored.get_params() == model.get_params()
        assert list(restored.feature_names_in_) == list(X)
        assert np.array_equal(predict_values(restored, X), predict_values(model, X))
        assert np.array_equal(restored.predict(X), model.predict(X))
    assert loaded.in_domain(X).all()
    assert not loaded.in_domain(X + 5).any()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_load_reads_format_1_files(name, tmp_path):
    model = dt.load(FORMAT_1_DIRECTORY / f"{name}.json")
    expected = pd.read_json(FORMAT_1_DIRECTORY / "answers.json", typ="series", precise_float=True)[
        name
    ]
    assert predict_values(model, make_data(name)[0][:5]) == pytest.approx(
        np.array(expected), abs=1e-12
    )
    model.save(tmp_path / "again.json")
    original = json.loads((FORMAT_1_DIRECTORY / f"{name}.json").read_text())
    migrated = json.loads((tmp_path / "again.json").read_text())
    assert (original.pop("version"), migrated["version"]) == (1, 2)
    assert original["settings"].pop("label_dtype", "") == migrated["label_dtype"]
    assert_contains_keys(migrated, original)
    assert pickle.dumps(dt.load(tmp_path / "again.json")) == pickle.dumps(model)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_failed_fit_leaves_model_unchanged(name):
    model, (X, y) = fit_estimator(name), make_data(name)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"NaN.*row 7.*'other'"):
        model.fit(X.rename(columns={"a": "other"}).drop(7).reindex(X.index), y)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("name", ESTIMATORS)
def test_predictions_do_not_depend_on_memory_layout_or_thread(name):
    model, X = fit_estimator(name), np.tile(make_data(name)[0], (40, 1))
    layouts = [X, np.asfortranarray(X), X.tolist(), np.repeat(X, 2, axis=1)[:, ::2]] * 2
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda rows: predict_values(model, rows), layouts):
            assert np.array_equal(result, predict_values(model, X[::-1])[::-1])


def test_reordered_columns_are_refused():
    with pytest.raises(ValueError, match=r"(?s)X: .*same order"):
        fit_estimator("hinge").predict(make_data("hinge")[0][["b", "a"]])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fitting_works_after_a_fork():
    in_parent = fit_and_predict("forest")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(fit_and_predict, ["forest"]).get(120), in_parent)


@pytest.mark.parametrize("name", ["soft", "hardened", "forest", "classifier"])
def test_ctrl_c_stops_a_fit_and_keeps_the_model(name):
    model, (X, y) = fit_estimator(name), make_data(name)
    before = predict_values(model, X)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            model.set_params(n_epochs=1_000_000).fit(X, y)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert np.array_equal(predict_values(model, X), before)


def test_file_errors_are_os_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        dt.load(tmp_path / "absent.json")
    with pytest.raises(IsADirectoryError):
        fit_estimator("cart").save(tmp_path)


def test_default_threads_respect_the_cap_that_joblib_sets(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert dt._core.usable_threads() == len(os.sched_getaffinity(0))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert dt._core.usable_threads() == 1
