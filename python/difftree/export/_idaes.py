"""A crisp model as an IDAES surrogate. Importing this module imports IDAES."""

from __future__ import annotations

import inspect
import json
from typing import IO, Any

import numpy as np
import pandas as pd
from idaes.core.surrogate.base.surrogate_base import SurrogateBase

from .. import _core
from .._arguments import as_model_bounds
from .._base import get_native_model, wrap_native_model
from . import to_pyomo
from ._columns import group_features

_OPTION_NAMES = frozenset(inspect.signature(to_pyomo).parameters) - {"model", "m", "x", "y"}
_DEFAULT_OPTIONS: dict[str, Any] = {"formulation": "smooth", "smoothing": 3e-5}


class DifftreeSurrogate(SurrogateBase):
    """The result of `to_idaes`. A categorical input has one indicator per level, "input=label"."""

    def __init__(self, model: Any, options: dict[str, Any]) -> None:
        unknown = sorted(set(options) - _OPTION_NAMES)
        if unknown:
            raise TypeError(f"to_idaes got the unknown arguments {unknown}")
        self.model, self._options = model, _DEFAULT_OPTIONS | options
        native = get_native_model(model)
        labels = _core.get_feature_names(native)
        self._feature_model = wrap_native_model(_core.expand_categories(native))
        box = _core.resolve_feature_box(native, as_model_bounds(options.get("bounds"), native))
        sides = zip(box.lo.tolist(), box.hi.tolist(), strict=True)
        super().__init__(labels, native.output_names, dict(zip(labels, sides, strict=True)))

    def populate_block(self, block: Any, additional_options: dict[str, Any] | None = None) -> None:
        """Add the model to a SurrogateBlock, as its sub-block `difftree`."""
        given = additional_options or {}
        options = self._options | {name: given.pop(name) for name in _OPTION_NAMES & set(given)}
        inputs = list(block.input_vars_as_dict().values())
        for variable in inputs:
            # SurrogateBlock starts its inputs at 0, which may be far outside the box.
            if not variable.fixed and variable.has_lb() and variable.has_ub():
                lo, hi = variable.bounds
                if variable.value is None or not lo <= variable.value <= hi:
                    variable.set_value((lo + hi) / 2, skip_validation=True)
        native = get_native_model(self.model)
        x = dict(zip(native.input_names, group_features(native, inputs), strict=True))
        to_pyomo(self.model, block, x, block.output_vars_as_dict(), **options)

    def evaluate_surrogate(self, dataframe: pd.DataFrame) -> pd.DataFrame:
        """The outputs for a table with the input labels, or with the model's own columns."""
        if set(self.input_labels()) <= set(dataframe.columns):
            values = self._feature_model.predict(dataframe[self.input_labels()].to_numpy(float))
        else:
            values = self.model.predict(dataframe)
        values = np.reshape(values, (len(dataframe), -1))
        return pd.DataFrame(values, index=dataframe.index, columns=self.output_labels())

    def save(self, strm: IO[str]) -> None:
        """Write JSON. Options that JSON cannot hold, such as `units`, raise TypeError."""

        def encode_array(value: Any) -> Any:
            if not isinstance(value, np.ndarray | np.generic):
                raise TypeError(f"cannot save the option value {value!r}; pass it to build_model")
            return value.tolist()

        model = json.loads(_core.model_to_json(get_native_model(self.model)))
        record = {"model": model, "options": self._options}
        strm.write(json.dumps(record, default=encode_array))

    @classmethod
    def load(cls, strm: IO[str]) -> DifftreeSurrogate:
        record = json.load(strm)
        model = wrap_native_model(_core.model_from_json(json.dumps(record["model"])))
        return cls(model, record["options"])
