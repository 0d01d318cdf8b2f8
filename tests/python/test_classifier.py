import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.datasets import make_classification, make_moons

import difftree
from difftree import DifferentiableForestClassifier, DifferentiableTreeClassifier

KINDS = pytest.mark.parametrize(
    "kind", [DifferentiableTreeClassifier, DifferentiableForestClassifier]
)
X_MOONS, Y_MOONS = make_moons(600, noise=0.25, random_state=0)


@pytest.fixture(scope="module", params=["tree", "forest"])
def model(request):
    options = dict(depth=4, n_epochs=80, batch_size=128, random_state=0)
    if request.param == "tree":
        return DifferentiableTreeClassifier(**options).fit(X_MOONS[:480], Y_MOONS[:480])
    return DifferentiableForestClassifier(3, **options).fit(X_MOONS[:480], Y_MOONS[:480])


def compute_leaf_weights(tree, Z, hard):
    path_probabilities = np.ones((len(Z), 1))
    for level, gamma in enumerate(np.exp(tree.log_gamma)):
        nodes = slice(2**level - 1, 2 ** (level + 1) - 1)
        logits = gamma * (Z @ tree.W[nodes].T + tree.b[nodes])[:, :, None] * [-1, 1]
        sides = logits > 0 if hard else special.expit(logits)
        path_probabilities = (path_probabilities[:, :, None] * sides).reshape(len(Z), -1)
    return path_probabilities


@pytest.mark.parametrize("hard", [False, True])
def test_predict_proba_matches_reference_entropy_decomposition(model, hard):
    X, y = X_MOONS[480:], Y_MOONS[480:]
    trees, Z = model.native_model_.soft_trees, (X - model.x_mean_) / model.x_std_
    weights = np.array([compute_leaf_weights(tree, Z, hard) for tree in trees])
    leaves = special.softmax([tree.leaf_logits for tree in trees], axis=2)
    members = weights @ leaves
    probabilities, aleatoric, epistemic, *between = model.predict_proba(X, True, hard)
    assert len(between) == (len(trees) > 1)
    assert_array_equal(probabilities, model.predict_proba(X, hard=hard))
    assert_allclose(probabilities, members.mean(axis=0), rtol=1e-10)
    within = np.einsum("tnl,tl->n", weights, stats.entropy(leaves, axis=2)) / len(trees)
    assert_allclose(aleatoric, within, atol=1e-12)
    assert_allclose(aleatoric + epistemic, stats.entropy(members, axis=2).mean(axis=0), atol=1e-12)
    total = aleatoric + epistemic + sum(between)
    assert_allclose(total, stats.entropy(probabilities, axis=1), atol=1e-12)
    assert (epistemic >= 0).all() and (epistemic == 0).all() == hard
    assert_array_equal(model.predict(X, hard=hard), probabilities.argmax(axis=1))
    assert np.mean(model.predict(X, hard=hard) == y) > 0.85
    if hard:
        assert_array_equal(model.apply(X).reshape(len(X), -1), weights.argmax(axis=2).T)


def test_sample_y_matches_predict_proba(model):
    X = X_MOONS[:15]
    draws = model.sample_y(X, 4000, random_state=0)
    assert draws.shape == (4000, 15) and draws.dtype == Y_MOONS.dtype
    assert_allclose(draws.mean(axis=0), model.predict_proba(X)[:, 1], atol=0.03)


def test_multiclass_accuracy_and_parameter_shapes():
    X, y = make_classification(400, 10, n_informative=6, n_classes=4, random_state=0)
    model = DifferentiableTreeClassifier(n_epochs=80, random_state=0).fit(X[:320], y[:320])
    assert model.predict_proba(X).shape == (400, 4)
    assert model.score(X[320:], y[320:]) > 0.5
    shapes = {name: array.shape for name, array in model.params_.items()}
    assert shapes == {"W": (31, 10), "b": (31,), "leaf_logits": (32, 4), "log_gamma": (5,)}


@KINDS
@pytest.mark.parametrize(
    "classes",
    [
        np.array(["", 'say "é"', "z,1"]),
        np.array(["01", "1", "2"], dtype=object),
        np.array([b"a", b"b", b"\xff"]),
        np.array([-7, 2, 10], dtype=np.int8),
        np.array([0, 2**63, 2**64 - 1], dtype=np.uint64),
        np.array([-1, 0, 3], dtype=np.float32),
        np.array([False, True, True]),
        np.array(["1999-12-31", "2020-01-01", "2024-02-29"], dtype="datetime64[D]"),
        np.array([1, 5, 60], dtype="timedelta64[s]"),
    ],
    ids=lambda classes: classes.dtype.name,
)
def test_labels_preserve_dtype(kind, classes, tmp_path):
    X = np.repeat([[0.0], [10.0], [20.0]], 5, axis=0) + np.linspace(0, 1, 15)[:, None]
    y = np.repeat(classes, 5)
    fitted = kind(depth=2, n_epochs=40, random_state=0).fit(X, y)
    fitted.save(tmp_path / "model.json")
    for model in (
        fitted,
        difftree.load(tmp_path / "model.json"),
        pickle.loads(pickle.dumps(fitted)),
    ):
        assert type(model) is kind and model.get_params() == fitted.get_params()
        assert_array_equal(model.classes_, np.unique(classes), strict=True)
        assert_array_equal(model.predict(X), y, strict=True)
        assert_array_equal(model.predict_proba(X), fitted.predict_proba(X))
        assert np.isin(model.sample_y(X, 4), classes).all()


@KINDS
@pytest.mark.parametrize("seed", range(5))
def test_dataframe_with_singleton_class_is_classified_exactly(kind, seed):
    X = pd.DataFrame({"size": [1.0, 2, 3, 4, 20]})
    y = pd.Series(list("aabbc"), dtype="category", name="grade")
    model = kind(depth=2, random_state=seed).fit(X, y)
    assert list(model.classes_) == list("abc") and list(model.predict(X)) == list(y)
    assert model.output_names_ == ["grade"] and list(model.feature_names_in_) == ["size"]


@KINDS
def test_sample_weight_changes_class_probabilities(kind):
    y = np.arange(400) % 2
    model = kind(depth=1, n_epochs=50, random_state=0)
    model.fit(np.zeros((400, 1)), y, sample_weight=np.where(y, 3, 1))
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", None, "b"], "missing"),
        (np.array(["a", 1, "b"], dtype=object), "all strings"),
        ([0, np.nan, 1], "NaN or infinity at row 1"),
        ([0.1, 0.5, 1], "continuous"),
    ],
)
def test_invalid_labels_are_rejected(y, message):
    with pytest.raises(ValueError, match=message):
        DifferentiableTreeClassifier().fit(np.eye(3), y)
