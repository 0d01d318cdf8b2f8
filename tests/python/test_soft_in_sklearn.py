"""The four soft estimators in scikit-learn's checks and meta-estimators, and on Dask workers."""

import joblib
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import difftree as dt

SMALL = dict(depth=3, n_epochs=20, n_calibration_steps=10, random_state=0)
ESTIMATORS = [
    dt.DifferentiableTreeRegressor(leaf_type="affine", **SMALL),
    dt.DifferentiableTreeClassifier(**SMALL),
    dt.DifferentiableForestRegressor(3, **SMALL),
    dt.DifferentiableForestClassifier(3, **SMALL),
]
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "repeating a row changes the random batches and held-out rows; weighting it does not"
    ),
}


def get_class_name(estimator):
    return type(estimator).__name__


def make_data(estimator):
    X, y = make_friedman1(300, 5, noise=0.5, random_state=0)
    return X, np.where(y > 14, "high", "low") if is_classifier(estimator) else y


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=get_class_name)
def test_estimator_checks(estimator):
    results = check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=get_class_name)
def test_grid_search_over_a_pipeline(estimator):
    depth = f"{get_class_name(estimator).lower()}__depth"
    search = GridSearchCV(make_pipeline(StandardScaler(), estimator), {depth: [0, 3]}, cv=2)
    search.fit(*make_data(estimator))
    assert search.best_params_ == {depth: 3} and search.best_score_ > 0.75


@pytest.fixture(scope="module")
def client():
    options = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("forest", ESTIMATORS[2:], ids=get_class_name)
def test_members_train_on_dask_workers_with_the_same_result(client, forest):
    X, y = make_data(forest)
    weights = np.linspace(0, 2, len(X))
    local = clone(forest).fit(X, y, sample_weight=weights)
    with get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
        remote = clone(forest).fit(X, y, sample_weight=weights)
    assert any("_fit_member" in task["key"] for task in stream.data)
    assert remote.native_model_.__getstate__() == local.native_model_.__getstate__()


def test_grid_search_on_dask_workers(client):
    forest = ESTIMATORS[2]
    X, y = make_data(forest)
    local = GridSearchCV(forest, {"depth": [1, 3]}, cv=2).fit(X, y)
    with get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
        remote = GridSearchCV(forest, {"depth": [1, 3]}, cv=2, n_jobs=-1).fit(X, y)
    assert any("_fit_and_score" in task["key"] for task in stream.data)
    assert_array_equal(remote.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])
    assert_array_equal(remote.predict(X), local.predict(X))


def test_unseeded_forest_under_joblib_backend_uses_new_seed():
    forest = clone(ESTIMATORS[2]).set_params(random_state=None)
    X, y = make_data(forest)
    with joblib.parallel_config(backend="threading", n_jobs=2):
        first, second = (forest.fit(X, y).predict(X) for _ in range(2))
        with pytest.raises(ValueError, match="n_estimators"):
            clone(forest).set_params(n_estimators=0).fit(X, y)
    assert forest.random_state is None and len(forest.params_) == 3
    assert not np.array_equal(first, second)
