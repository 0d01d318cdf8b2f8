"""Linear models, classifiers, encoders and column transformers."""

import lightgbm
import numpy as np
import pytest
import xgboost
from discrete_support import enumerate_grid, make_table
from sklearn import linear_model as linear
from sklearn import preprocessing as pre
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import difftree as dt

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:X does not have valid feature names"
)
X, Y = make_table()
X_TEST, _ = make_table(200, seed=1)
ENCODERS = {
    "dense": make_column_transformer(
        (pre.OneHotEncoder(drop="first"), ["fluid", "catalyst"]),
        (make_pipeline(SimpleImputer(), pre.StandardScaler()), ["stages", "T"]),
        sparse_threshold=0,
    ),
    "mixed": ColumnTransformer(
        [
            ("rare", pre.OneHotEncoder(max_categories=2), make_column_selector("fluid")),
            ("clipped", pre.MinMaxScaler(clip=True), slice(0, 1)),
            ("codes", pre.OrdinalEncoder(), [3]),
            ("both", pre.MaxAbsScaler(), ["catalyst"]),
            ("empty", pre.OneHotEncoder(), []),
        ],
        remainder="passthrough",
        transformer_weights={"codes": 0.5},
        sparse_threshold=0,
    ),
}
ESTIMATORS = [
    linear.LinearRegression(),
    linear.Lasso(0.01),
    linear.HuberRegressor(),
    linear.PoissonRegressor(),
    linear.TweedieRegressor(power=0),
    linear.LogisticRegression(),
    MLPRegressor(hidden_layer_sizes=(4,), max_iter=5, random_state=0),
    MLPClassifier((4,), max_iter=5, random_state=0),
    DecisionTreeRegressor(random_state=0),
    RandomForestClassifier(3, random_state=0),
    HistGradientBoostingRegressor(max_iter=4),
    lightgbm.LGBMClassifier(n_estimators=4, verbose=-1, n_jobs=1),
    xgboost.XGBRegressor(n_estimators=4, n_jobs=1),
]


def predict_source(estimator, rows):
    return (
        estimator.predict_proba(rows)[:, 1] if is_classifier(estimator) else estimator.predict(rows)
    )


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("final", ESTIMATORS, ids=lambda final: type(final).__name__)
def test_pipeline_predicts_from_labels(encoder, final):
    target = Y.gt(Y.median()) if is_classifier(final) else Y + 5
    pipeline = clone(make_pipeline(ENCODERS[encoder], final)).fit(X, target)
    model = dt.from_sklearn(pipeline)
    assert model.input_names_ == list(X) and list(model.categories_) == ["fluid", "catalyst"]
    rows = X_TEST.assign(T=X_TEST["T"] * 1.1 - 30)
    np.testing.assert_allclose(model.predict(rows), predict_source(pipeline, rows), rtol=1e-6)


def test_optimum_of_a_pipeline_is_a_label():
    pipeline = make_pipeline(clone(ENCODERS["dense"]), linear.LogisticRegression()).fit(X, Y > 2)
    best = dt.optimize(dt.from_sklearn(pipeline, X), maximize=0, integer=["stages"], domain="box")
    grid = enumerate_grid("tree")[list(X)]
    probabilities = pipeline.predict_proba(grid)[:, 1]
    assert best.objective == pytest.approx(probabilities.max())
    assert best.inputs["fluid"] == grid["fluid"][probabilities.argmax()]


def test_dropped_columns_and_missing_levels_are_left_out():
    table = X.assign(note="text", fluid=X["fluid"].where(X.index > 5))
    encoder = make_column_transformer((pre.OneHotEncoder(), ["fluid"]), ("passthrough", ["T"]))
    pipeline = make_pipeline(encoder, linear.Ridge()).fit(table, np.c_[Y, -Y])
    model = dt.from_sklearn(pipeline, table)
    assert model.input_names_ == ["T", "fluid"] and len(model.categories_["fluid"]) == 3
    np.testing.assert_allclose(model.predict(table[6:]), pipeline.predict(table[6:]))
    with pytest.raises(ValueError, match="water"):
        model.predict({"T": 300, "fluid": "water"})


def test_encoder_alone_takes_an_array():
    rows = X[["stages", "catalyst"]].to_numpy()
    pipeline = make_pipeline(pre.OneHotEncoder(), linear.Ridge()).fit(rows, Y)
    np.testing.assert_allclose(dt.from_sklearn(pipeline).predict(rows), pipeline.predict(rows))


def test_tree_classifier_becomes_its_crisp_probability():
    rows = X[["T", "stages"]]
    classifier = dt.DifferentiableTreeClassifier(2, n_epochs=10, random_state=0).fit(rows, Y > 2)
    model, expected = dt.from_sklearn(classifier), classifier.predict_proba(rows, hard=True)[:, 1]
    np.testing.assert_allclose(model.predict(rows), expected)
    limit = expected.max() - 1e-9
    best = dt.optimize(model, minimize="T", constraints=[f"y0 >= {limit}"])
    assert classifier.predict_proba(best.inputs, hard=True)[0, 1] >= limit


@pytest.mark.parametrize(
    ("steps", "target", "message"),
    [
        ([linear.LogisticRegression()], X["fluid"], "two classes"),
        ([linear.RidgeClassifier()], Y > 2, "no predict_proba"),
        (
            [linear.SGDClassifier("modified_huber", alpha=1, random_state=0)],
            Y > 2,
            "not its linear",
        ),
        ([pre.StandardScaler(), pre.OneHotEncoder(), linear.Ridge()], Y, "earlier step"),
        ([SimpleImputer(missing_values=2), linear.Ridge()], Y, "must replace NaN"),
        ([pre.OneHotEncoder(), xgboost.XGBRegressor(n_estimators=1, n_jobs=1)], Y, "sparse"),
    ],
)
def test_unsupported_pipeline_is_refused(steps, target, message):
    pipeline = make_pipeline(*steps).fit(X[["stages", "catalyst"]], target)
    with pytest.raises((TypeError, ValueError), match=message):
        dt.from_sklearn(pipeline)
