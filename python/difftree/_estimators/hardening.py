"""Hardening, and the attributes of a hardened tree."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _core
from .._arguments import (
    BoundsLike,
    Column,
    as_bounds,
    as_column,
    as_dataset,
    make_control,
    set_options,
)
from .._base import FittedModel
from .._constraints import ConstraintsLike, as_constraints
from .._groups import GroupsLike
from .probabilistic import convert_gap_to_dict
from .soft_options import make_soft_options


def _parse_continuous(outputs: Any) -> bool | list[Column]:
    if outputs is None or isinstance(outputs, bool | np.bool_):
        return bool(outputs)
    if isinstance(outputs, str):
        return [outputs]
    if not isinstance(outputs, Iterable):
        raise ValueError(f"continuous must be True, False or a list of outputs, not {outputs!r}")
    return [as_column(output, "continuous") for output in outputs]


class HardeningMixin(FittedModel):
    """The hardening methods and attributes of `DifferentiableTreeRegressor`."""

    def _build_harden_options(self, **overrides: Any) -> _core.HardenOptions:
        options = _core.HardenOptions()
        parameters = self.get_params(deep=False)
        values = {name: value for name, value in parameters.items() if hasattr(options, name)}
        values.update({name: value for name, value in overrides.items() if value is not None})
        values["continuous"] = _parse_continuous(values["continuous"])
        values["constraints"] = as_constraints(values["constraints"])
        if values["smoothness"] not in (0, 1):
            raise ValueError(f"smoothness must be 0 or 1, not {values['smoothness']!r}")
        values["smoothness"] = int(values["smoothness"])
        return set_options(options, **values)

    def _fit_tree(
        self, dataset: _core.Dataset, training: _core.SoftTreeOptions, control: _core.Control
    ) -> _core.Model:
        """The native model for `fit`: soft, or hardened if the `hardening` parameter is set."""
        options = self._build_harden_options()
        if self.get_params(deep=False)["hardening"]:
            return _core.fit_hardened_tree(dataset, training, options, control)
        if options.constraints:
            raise ValueError(
                f"a soft tree cannot meet the constraints {options.constraints}; "
                "set hardening=True, or pass them to harden"
            )
        _core.check_smoothness(options, training.tied_splits)
        return _core.fit_soft_tree(dataset, training, control)

    def harden(
        self,
        X: ArrayLike,
        y: ArrayLike,
        dydx: ArrayLike | None = None,
        *,
        continuous: bool | Sequence[Column] | None = None,
        smoothness: int | None = None,
        constraints: ConstraintsLike = None,
        bounds: BoundsLike = None,
        sample_weight: ArrayLike | None = None,
        groups: GroupsLike = None,
        keep_rows: ArrayLike | None = None,
    ) -> Self:
        """Convert the fitted soft tree to a crisp piecewise model, which then predicts.

        The splits are placed for the crisp squared error, those that the rows do not support are
        pruned, and the leaves and their noise are refitted. `hardening_report_` compares the
        errors before and after.

        Parameters
        ----------
        X : (n, p) array
            Usually the rows given to `fit`, of which the same ones are then held out.
        y : (n,) or (n, m) array
        dydx : (n, m, p) array, or (n, p) for one output, optional
            Derivatives for the leaves' slopes to match, weighted by `jacobian_weight`.
        continuous, smoothness, constraints : optional
            Override the parameters of the same names, in this call only.
        bounds : (lo, hi) or {name: (lo, hi)}, optional
            The box in which continuity is enforced and jumps are measured. It should cover wherever
            an optimiser will search; the default is the training box.
        sample_weight : (n,) array, optional
            The rows' relative weights.
        groups : (n,) hashable labels, optional
            Rows with equal labels are held out together.
        keep_rows : True, row indices or a boolean mask, optional
            Rows that are not left out even if they hold a sentinel or an outlier; see `outliers_`.
        """
        model = self._model
        options = self._build_harden_options(
            continuous=continuous, smoothness=smoothness, constraints=constraints
        )
        options.bounds = as_bounds(bounds, model.input_names)
        options.training = make_soft_options(self)
        dataset = as_dataset(
            self._as_input_matrix(X),
            y,
            dydx,
            sample_weight,
            estimator=self,
            groups=groups,
            keep_rows=keep_rows,
        )
        parameters = self.get_params(deep=False)
        control = make_control(parameters["n_jobs"], parameters["verbose"])
        return self._set_fitted_model(_core.harden(model, dataset, options, control))

    @property
    def hardened_(self) -> bool:
        return self._model.is_crisp

    @property
    def smoothness_(self) -> int:
        report = self._model.hardening_report
        return 0 if report is None else report.smoothness

    @property
    def n_binaries_(self) -> int:
        """The non-empty leaves, or the hinges if every output is in hinge form."""
        if not self.hardened_:
            raise AttributeError("n_binaries_ exists only after hardening")
        return _core.count_binaries(self._model)

    @property
    def hinge_(self) -> dict[str, Any] | None:
        """The hinge form of a tied, continuous tree, in the units of `params_`; else None.

        For k `outputs` it has `W` (depth, p), `b` (depth,), `eps` (depth, k), which is None unless
        `smoothness_` is 1, and `coef` (1 + p + depth, k): intercept, slopes and hinge weights.
        """
        form = _core.reported_hinge_form(self._model)
        if form is None:
            return None
        return {
            "outputs": np.array(form.outputs, dtype=np.int64),
            "W": form.W.reshape(-1, self.n_features_in_),
            "b": form.b,
            "eps": form.eps.reshape(-1, len(form.outputs)) if self.smoothness_ else None,
            "coef": form.coef,
        }

    @property
    def hardening_report_(self) -> dict[str, Any]:
        """`soft_hard_gap` on the validation rows `before` and `after` hardening, `n_validation`,
        the `continuous` outputs, `max_boundary_jump` and `max_gradient_jump` (m,), `smoothness`
        and, if that is 1, `band_halfwidth` (depth, continuous outputs)."""
        report = self._model.hardening_report
        if report is None:
            raise AttributeError("hardening_report_ exists only after hardening")
        entries = {
            "before": convert_gap_to_dict(report.before),
            "after": convert_gap_to_dict(report.after),
            "n_validation": report.validation_rows,
            "continuous": report.continuous,
            "max_boundary_jump": report.max_boundary_jump,
            "max_gradient_jump": report.max_gradient_jump,
            "smoothness": report.smoothness,
        }
        if report.smoothness:
            entries["band_halfwidth"] = report.band_halfwidth.reshape(-1, len(report.continuous))
        return entries
