"""Write a crisp model as an LP, MPS, C or ONNX file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import _core
from .._arguments import BoundsLike, Column, PathLike, make_control
from .._base import get_native_model
from .._categories import ColumnsLike, Label
from .._optimize import make_optimize_options
from ._columns import group_features
from ._options import as_margin, as_segment_count, emit_warnings


class ProgramFile(NamedTuple):
    """How to read a solver's answer to an LP or MPS file."""

    #: The file's name for each input, which is the column's own if solvers accept that. A
    #: categorical input has one binary per level, given as {label: name}.
    inputs: list[str | dict[Label, str]]
    outputs: list[str]
    #: The file's objective is objective_factor * (the requested objective - objective_offset).
    objective_factor: float
    #: (origin, unit) for each of those names whose column is origin + unit * the variable, because
    #: the column's own range is too extreme for solvers.
    rescaled: dict[str, tuple[float, float]]
    objective_offset: float
    #: The file's binary variables, and how many of them state the data domain.
    n_binaries: int
    n_domain_binaries: int
    #: The function that maps the variables in `outputs` to the model's outputs, such as "logistic".
    link: str
    #: The file's objective omits a link or an outer monotone function of the requested one.
    is_objective_transformed: bool
    #: The model's input names, and those of the inputs that the file keeps whole.
    input_names: list[str]
    integer_inputs: list[str]

    def decode_inputs(self, values: Mapping[str, float]) -> dict[str, Any]:
        """The inputs as `predict` takes them, from a solver's values by variable name.

        A variable that `values` omits is 0, as in most solution files.
        """
        point: dict[str, Any] = {}
        for column, name in zip(self.input_names, self.inputs, strict=True):
            if isinstance(name, dict):
                _, point[column] = max(
                    ((values.get(binary, 0.0), label) for label, binary in name.items()),
                    key=lambda pair: pair[0],
                )
                continue
            origin, unit = self.rescaled.get(name, (0.0, 1.0))
            value = origin + unit * values.get(name, 0.0)
            point[column] = round(value) if column in self.integer_inputs else value
        return point


def _write_program(model: _core.Model, program: _core.Program, path: PathLike) -> ProgramFile:
    emit_warnings(program.warnings, stacklevel=4)
    _core.write_text(path, program.text)
    rescaled = {column.name: (column.origin, column.unit) for column in program.rescaled}
    is_integer = [j in program.integers for j in range(len(program.input_names))]
    flags = zip(model.input_names, group_features(model, is_integer), strict=True)
    return ProgramFile(
        group_features(model, program.input_names),
        program.output_names,
        program.objective_factor,
        rescaled,
        program.objective_offset,
        program.binary_count,
        program.domain_binary_count,
        program.link.name,
        program.is_objective_transformed,
        model.input_names,
        [name for name, flag in flags if flag is True],
    )


def to_lp(
    model: Any,
    path: PathLike,
    *,
    maximize: Column | None = None,
    minimize: Column | None = None,
    constraints: Sequence[str] | str = (),
    bounds: BoundsLike = None,
    domain: str = "auto",
    confidence: float | None = None,
    integer: ColumnsLike = None,
    K: int | None = None,
    margin: float | None = None,
) -> ProgramFile:
    """Write the model as a mixed-integer program in CPLEX LP format.

    The objective, which is optional, the constraints, `confidence` and `integer` are as in
    `difftree.optimize`; `K` and `margin` are as in `to_pyomo`. A nonlinear term that has no exact
    linear form raises ValueError.
    """
    native = get_native_model(model)
    problem = make_optimize_options(
        native,
        maximize,
        minimize,
        constraints,
        bounds,
        domain,
        confidence=confidence,
        integer=integer,
    )
    options = _core.ProgramOptions(problem, as_segment_count(K), as_margin(margin), False)
    return _write_program(native, _core.to_lp(native, options, make_control()), path)


def to_mps(
    model: Any,
    path: PathLike,
    *,
    maximize: Column | None = None,
    minimize: Column | None = None,
    constraints: Sequence[str] | str = (),
    bounds: BoundsLike = None,
    domain: str = "auto",
    confidence: float | None = None,
    integer: ColumnsLike = None,
    K: int | None = None,
    margin: float | None = None,
    objsense: bool = False,
) -> ProgramFile:
    """Write the program of `to_lp` in free MPS format.

    A maximum is written as the minimum of the negated objective, which every solver reads alike,
    with a warning. `objsense=True` writes an OBJSENSE section instead, which CBC ignores and
    GLPK refuses.
    """
    native = get_native_model(model)
    problem = make_optimize_options(
        native,
        maximize,
        minimize,
        constraints,
        bounds,
        domain,
        confidence=confidence,
        integer=integer,
    )
    options = _core.ProgramOptions(problem, as_segment_count(K), as_margin(margin), bool(objsense))
    return _write_program(native, _core.to_mps(native, options, make_control()), path)


def to_c(model: Any, path: PathLike, *, name: str | None = None) -> str:
    """Write a header for C99 or C++ that includes nothing, and return `name`.

    It defines `NAME_predict(x, y)`, `NAME_jacobian(x, jacobian)` and, for a fitted model,
    `NAME_in_domain(x)`. NAME is `name`, by default the stem of `path`.
    """
    name = _core.c_name_for(path) if name is None else name
    _core.write_text(path, _core.to_c(get_native_model(model), name))
    return name


def to_onnx(model: Any, path: PathLike) -> None:
    """Write an ONNX file that computes `predict` in double precision. It needs no package.

    The graph maps `X` (rows, inputs) to `Y` (rows, outputs). A model with categorical inputs has
    one graph input (rows, 1) per column instead, named after it, which takes labels.
    """
    _core.write_onnx(path, get_native_model(model))
