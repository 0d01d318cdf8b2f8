"""Conversion of labelled, masked and loosely typed arguments."""

import numpy as np
import pandas as pd
import pytest

import difftree

X = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (40, 2)), columns=["a", "b"])
Y = pd.DataFrame({"u": X.a + X.b, "v": X.a * X.b})


def make_tree(**parameters):
    return difftree.DifferentiableTreeRegressor(1, n_epochs=5, random_state=0, **parameters)


@pytest.mark.parametrize("estimator", [make_tree(), difftree.CartRegressor()])
def test_score_matches_outputs_by_label(estimator):
    model = estimator.fit(X, Y)
    assert model.score(X, Y) == pytest.approx(model.score(X, Y.values.tolist()), rel=1e-12)
    assert model.score(X, Y[["v", "u"]]) == model.score(X, Y)
    with pytest.raises(ValueError, match=r"y has .* lack the columns \['u'\]"):
        model.score(X, Y.set_axis(["v", "w"], axis=1))


def test_init_x_is_matched_by_label():
    model, row = make_tree().fit(X, Y), X.iloc[0]
    targets = {"u": model.predict(X)[0, 0]}
    for init_x in (row, row[::-1]):
        np.testing.assert_allclose(model.inverse_design(targets, init_x=init_x, n_steps=0)[0], row)


@pytest.mark.parametrize(
    "classifier", [difftree.DifferentiableTreeClassifier, difftree.DifferentiableForestClassifier]
)
def test_classifier_accepts_series_of_text_labels(classifier):
    labels = (X.a > 0).map({True: "high", False: "low"})
    assert classifier(depth=1, random_state=0).fit(X, labels).score(X, labels) > 0.8


def test_masked_entries_are_missing():
    values = np.ma.masked_array(X.values.copy())
    np.testing.assert_array_equal(
        make_tree().fit(values, Y).predict(X), make_tree().fit(X, Y).predict(X)
    )
    values[3, 1] = np.ma.masked
    with pytest.raises(ValueError, match="NaN at row 3"):
        make_tree().fit(values, Y)


@pytest.mark.parametrize("column", ["text", pd.date_range("2020", periods=len(X))])
def test_non_numeric_column_is_named_in_error(column):
    with pytest.raises(ValueError, match="X: column 'when'"):
        make_tree().fit(X.assign(when=column), Y)


def test_boolean_parameters_accept_zero_and_one():
    model = make_tree(standardize=0, tied_splits=np.int64(1)).fit(X, Y)
    np.testing.assert_array_equal(model.x_std_, 1)
    with pytest.raises(ValueError, match="tied_splits"):
        make_tree(tied_splits=2).fit(X, Y)


def test_2d_target_preserves_output_axis():
    vector, column = make_tree().fit(X, Y.u), make_tree().fit(X, Y[["u"]])
    assert vector.y_was_1d_ and not column.y_was_1d_
    np.testing.assert_array_equal(column.predict(X), vector.predict(X)[:, None])
    assert column.predict_quantile(X, [0.1, 0.9]).shape == (2, len(X), 1)
    assert column.predict_jacobian(X).shape == (len(X), 1, 2)


def test_fit_prints_only_if_verbose(capsys):
    make_tree().fit(X, Y)
    assert capsys.readouterr().out == ""
    make_tree(verbose=True).fit(X, Y)
    assert "training" in capsys.readouterr().out


def test_positional_parameter_order_matches_original_package():
    schedule = "depth learning_rate batch_size n_epochs gamma_init gamma_max delta_gamma"
    calibration = "validation_fraction n_calibration_steps calibration_lr standardize"
    orders = {
        difftree.DifferentiableTreeClassifier: f"{schedule} {calibration} random_state verbose",
        difftree.DifferentiableTreeRegressor: f"""{schedule} sigma_init warmup_fraction
            {calibration} leaf_type constant_outputs jacobian_weight hardening gamma_hard
            n_hard_epochs hard_ridge continuous continuity_weight tied_splits refine_splits
            smoothness band_bounds hinge_ridge random_state verbose""",
    }
    for estimator, order in orders.items():
        names = order.split()
        parameters = estimator(*names).get_params()
        assert [parameters[name] for name in names] == names
