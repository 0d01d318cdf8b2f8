"""Imported tree ensembles against the libraries that trained them."""

import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import difftree as dt

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(300, 3)) * [1, 100, 0.01] + [0, 1e4, 0]
X[::5, 0] = 0
Y = 5 + np.sin(2 * X[:, 0]) + np.tanh(X[:, 1] / 100 - 100) * np.cos(100 * X[:, 2])
TABLE = pd.DataFrame(
    {
        "flow rate": X[:, 0],
        "metal": pd.Categorical(GENERATOR.choice(["Pt", "Ni", "Pd", "Cu", "Rü"], 300)),
        "stages": pd.Categorical(GENERATOR.choice([3, 5, 9], 300)),
    }
)
TABLE_Y = (X[:, 0] + 1) * TABLE.metal.isin(["Pt", "Pd"]).to_numpy() + (TABLE.stages == 5).to_numpy()


def make_lightgbm(kind=lightgbm.LGBMRegressor, **options):
    defaults = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5}
    return kind(**defaults | options)


def make_xgboost(kind=xgboost.XGBRegressor, **options):
    return kind(**{"n_estimators": 8, "max_depth": 4, "n_jobs": 1} | options)


def predict_source(estimator, rows):
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(rows)[:, 1]
    return estimator.predict(rows)


def list_trees(model):
    return json.loads(model.native_model_.__getstate__())["tree_ensemble"]["trees"]


def make_threshold_rows(model):
    """For each split, training rows that are moved to its threshold and to the adjacent doubles."""
    rows = []
    for tree in list_trees(model):
        for feature, threshold in zip(tree["features"], tree["thresholds"], strict=True):
            for value in np.nextafter(threshold, [-np.inf, threshold, np.inf]):
                block = X[np.argsort(abs(X[:, feature] - threshold))[:3]]
                block[:, feature] = value
                rows.append(block)
    return np.vstack([X, *rows])


ESTIMATORS = [
    make_lightgbm(),
    make_lightgbm(objective="poisson"),
    make_lightgbm(objective="tweedie", boosting_type="dart", skip_drop=0, drop_rate=0.5),
    make_lightgbm(reg_sqrt=True),
    make_lightgbm(linear_tree=True, num_leaves=5),
    make_lightgbm(boosting_type="rf", subsample=0.7, subsample_freq=1, objective="gamma"),
    make_lightgbm(min_child_samples=1000),
    make_lightgbm(lightgbm.LGBMClassifier, sigmoid=0.7),
    make_xgboost(),
    make_xgboost(objective="count:poisson", tree_method="exact", gamma=0.5),
    make_xgboost(objective="reg:gamma", booster="dart", rate_drop=0.5),
    make_xgboost(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]),
    make_xgboost(xgboost.XGBRFRegressor),
    make_xgboost(xgboost.XGBClassifier),
    make_xgboost(xgboost.XGBClassifier, objective="binary:logitraw", base_score=0.3),
    ensemble.RandomForestRegressor(3, random_state=0),
    ensemble.ExtraTreesClassifier(3, max_depth=5, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=8, loss="huber"),
    ensemble.GradientBoostingClassifier(n_estimators=8),
    ensemble.GradientBoostingClassifier(n_estimators=8, loss="exponential", init="zero"),
    ensemble.HistGradientBoostingRegressor(max_iter=8, loss="poisson"),
    ensemble.HistGradientBoostingClassifier(max_iter=8),
    DecisionTreeClassifier(max_depth=4),
    make_pipeline(MinMaxScaler(clip=True), make_xgboost()),
    TransformedTargetRegressor(
        make_pipeline(StandardScaler(), make_lightgbm(linear_tree=True, num_leaves=5)),
        transformer=StandardScaler(),
    ),
]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_prediction_matches_source_at_and_beside_every_threshold(estimator):
    estimator.fit(X, Y > 5.2 if hasattr(estimator, "predict_proba") else Y)
    model = pickle.loads(pickle.dumps(dt.from_sklearn(estimator)))
    rows = make_threshold_rows(model)
    tolerance = 3e-6 if "XGB" in repr(estimator) else 1e-11  # XGBoost adds in single precision.
    prediction = model.predict(rows)
    assert_allclose(prediction, predict_source(estimator, rows), rtol=tolerance, atol=tolerance)
    # Few rows take the scalar path, and many the vectorised one.
    assert_array_equal(model.predict(rows[-50:]), prediction[-50:])


def test_apply_returns_the_source_leaves():
    booster = make_lightgbm().fit(X, Y).booster_
    model = dt.from_lightgbm(booster)
    rows = make_threshold_rows(model)
    assert_array_equal(model.apply(rows), booster.predict(rows, pred_leaf=True))
    forest = ensemble.RandomForestRegressor(2, random_state=0).fit(X, Y)
    leaves = dt.from_sklearn(forest).apply(X)
    for k, member in enumerate(forest.estimators_):
        leaf_nodes = np.flatnonzero(member.tree_.children_left < 0)
        assert_array_equal(leaf_nodes[leaves[:, k]], member.apply(X))


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (make_xgboost(n_estimators=1), 0.2999999970197677),
        (make_lightgbm(n_estimators=1), 0.20000000000000004),
        (ensemble.GradientBoostingRegressor(n_estimators=1), 0.2000000104308128),
        (ensemble.HistGradientBoostingRegressor(max_iter=1), 0.2),
    ],
)
def test_threshold_is_the_largest_double_that_goes_left(estimator, expected):
    estimator.fit(np.repeat([[0.1], [0.3]], 20, axis=0), np.repeat([100.0, 104.0], 20))
    assert list_trees(dt.from_sklearn(estimator))[0]["thresholds"] == [expected]


def test_xgboost_poisson_base_score_is_in_output_units():
    rows = np.repeat([[0.1], [0.3]], 20, axis=0)
    estimator = make_xgboost(
        n_estimators=1, objective="count:poisson", learning_rate=1, reg_lambda=0
    )
    model = dt.from_xgboost(estimator.fit(rows, np.repeat([100.0, 104.0], 20)))
    assert_allclose(model.predict([[0.1], [0.3]]), [101.01164, 102.998024], rtol=1e-6)


@pytest.mark.parametrize(
    "estimator",
    [
        make_lightgbm(),
        make_lightgbm(linear_tree=True),
        make_xgboost(enable_categorical=True),
        make_xgboost(enable_categorical=True, max_cat_to_onehot=9),
        ensemble.HistGradientBoostingRegressor(max_iter=8, categorical_features="from_dtype"),
    ],
)
def test_categorical_splits_match_source_by_label(estimator):
    table = TABLE.assign(metal=TABLE.metal.cat.rename_categories({"Rü": "Ru"}))
    model = dt.from_sklearn(estimator.fit(table, TABLE_Y), X=table)
    assert model.input_names_ == list(table)
    expected = estimator.predict(table)
    assert_allclose(model.predict(table), expected, atol=1e-6)
    is_selected = table.metal.isin(["Cu", "Pd"])
    subset = table[is_selected].astype({"metal": str}).astype({"metal": "category"})
    assert_allclose(model.predict(subset[:20]), expected[is_selected][:20], atol=1e-6)
    with pytest.raises(ValueError, match="Au"):
        model.predict(table.assign(metal="Au"))


def test_ordered_categories_need_the_training_table():
    table = TABLE.assign(stages=TABLE.stages.cat.as_ordered())
    estimator = make_lightgbm().fit(table, TABLE_Y)
    with pytest.raises(ValueError, match="ordered categories"):
        dt.from_lightgbm(estimator)
    assert_allclose(dt.from_lightgbm(estimator, X=table).predict(table), estimator.predict(table))


def test_integer_codes_become_levels():
    rows = np.c_[X[:, 0], TABLE.stages.astype(int)]
    estimator = make_lightgbm().fit(rows, TABLE_Y, categorical_feature=[1])
    assert_allclose(dt.from_lightgbm(estimator).predict(rows), estimator.booster_.predict(rows))
    estimator = make_xgboost(enable_categorical=True, feature_types=["q", "c"]).fit(rows, TABLE_Y)
    with pytest.raises(ValueError, match="categories of column 1"):
        dt.from_xgboost(estimator)
    model = dt.from_xgboost(estimator, X=rows)
    assert_allclose(model.predict(rows), estimator.predict(rows), atol=1e-6)


@pytest.mark.parametrize(
    "estimator",
    [
        make_xgboost(),
        make_xgboost(multi_strategy="multi_output_tree"),
        ensemble.ExtraTreesRegressor(3, max_depth=4),
    ],
)
def test_several_outputs_match_source(estimator):
    model = dt.from_sklearn(estimator.fit(X, np.c_[Y, -2 * X[:, 0]]))
    assert_allclose(model.predict(X), estimator.predict(X), atol=1e-5)


@pytest.mark.parametrize(
    "estimator",
    [make_lightgbm(), make_xgboost(), ensemble.HistGradientBoostingRegressor(max_iter=8)],
)
def test_model_trained_with_missing_values_matches_on_complete_rows(estimator):
    rows = np.where((Y > 6)[:, None] & [True, False, False], np.nan, X)
    model = dt.from_sklearn(estimator.fit(rows, Y), X=rows)
    assert_allclose(model.predict(X), estimator.predict(X), rtol=1e-6)
    assert_array_equal(model.x_max_, np.nanmax(rows, axis=0))
    with pytest.raises(ValueError, match="NaN"):
        model.predict(rows)


@pytest.mark.parametrize("suffix", [".json", ".ubj"])
def test_xgboost_file_follows_the_predict_of_its_writer(tmp_path, suffix):
    estimator = make_xgboost(n_estimators=30, early_stopping_rounds=3, learning_rate=1)
    estimator.fit(X[:200], Y[:200], eval_set=[(X[200:], Y[200:])], verbose=False)
    booster, path = estimator.get_booster(), tmp_path / f"model{suffix}"
    assert estimator.best_iteration + 1 < booster.num_boosted_rounds()
    for source, expected in (
        (estimator, estimator.predict(X)),
        (booster, booster.predict(xgboost.DMatrix(X))),
    ):
        source.save_model(path)
        assert_allclose(dt.from_xgboost(path).predict(X), expected, rtol=1e-6)
        assert_allclose(dt.from_xgboost(source).predict(X), expected, rtol=1e-6)


def test_lightgbm_file_keeps_its_box_and_accepts_windows_line_endings(tmp_path):
    booster, path = make_lightgbm().fit(X, Y).booster_, tmp_path / "model.txt"
    text = booster.model_to_string()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    model = dt.from_lightgbm(path)
    assert_array_equal(model.predict(X), booster.predict(X))
    assert_array_equal([model.x_min_, model.x_max_], [X.min(0), X.max(0)])
    path.write_text(text[: text.index("Tree=5")])
    with pytest.raises(ValueError, match="cut off"):
        dt.from_lightgbm(path)


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (make_lightgbm(lightgbm.LGBMClassifier), np.digitize(Y, [4.5, 5.5]), "multiclass"),
        (make_lightgbm(objective="cross_entropy_lambda"), Y / 10, "cross_entropy_lambda"),
        (make_lightgbm(zero_as_missing=True), Y + 3 * (X[:, 0] == 0), "zero_as_missing"),
        (make_xgboost(xgboost.XGBClassifier), np.digitize(Y, [4.5, 5.5]), "multi:softprob"),
        (make_xgboost(objective="binary:hinge"), Y > 5, "binary:hinge"),
        (make_xgboost(booster="gblinear", max_depth=None), Y, "gblinear"),
        (make_xgboost(missing=0), Y, "missing=0"),
        (ensemble.RandomForestClassifier(2), np.digitize(Y, [4.5, 5.5]), "3 classes"),
        (ensemble.GradientBoostingRegressor(n_estimators=2, init=Ridge()), Y, "init=Ridge"),
    ],
)
def test_unsupported_model_is_refused_by_name(estimator, y, message):
    with pytest.raises(ValueError, match=message):
        dt.from_sklearn(estimator.fit(X, y))


def test_jacobian_of_linear_leaves_includes_the_link():
    estimator = make_lightgbm(linear_tree=True, num_leaves=4, objective="poisson").fit(X, Y)
    rows, steps = X[1::5], 1e-7 * X.std(0)
    predict = estimator.booster_.predict
    expected = [(predict(rows + step) - predict(rows - step)) / 2e-7 for step in np.diag(steps)]
    jacobian = dt.from_lightgbm(estimator).predict_jacobian(rows)
    assert_allclose(jacobian * X.std(0), np.transpose(expected), atol=1e-4)


def test_training_rows_give_any_imported_model_a_box_and_a_domain():
    rows = np.random.default_rng(1).dirichlet([2, 2, 2], 200)
    for model in (
        dt.from_xgboost(make_xgboost().fit(rows, rows[:, 0]), X=rows),
        dt.from_weights([np.ones((3, 1))], [[0.0]], X=rows),
    ):
        assert_array_equal([model.x_min_, model.x_max_], [rows.min(0), rows.max(0)])
        assert model.in_domain(rows).all()
        assert not model.in_domain([[0.5, 0.5, 0.5]])[0]
    with pytest.raises(ValueError, match="columns"):
        dt.from_weights([np.ones((3, 1))], [[0.0]], X=rows[:, :2])
