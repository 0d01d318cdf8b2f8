"""Embed a crisp model elsewhere: in Pyomo, IDAES or Gurobi, or as an LP, MPS, C, ONNX or spec file.

Everything is in the units of the data. `bounds` is `(lo, hi)`, scalars or arrays, or
`{name: (lo, hi)}`, and defaults to the training box. `domain` is as in `difftree.optimize`: by
default the data domain applies, and "box" turns it off.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _core
from .._arguments import Array, BoundsLike, PathLike, as_array, make_control
from .._base import get_native_model
from .._categories import ColumnsLike, encode_inputs
from .._geometry import LeafPolytope, boundary_jumps, leaf_polytopes, repair_solution
from .._importers.weights_and_specs import SpecLike, from_spec, read_spec_text
from .._optimize import make_optimize_options
from . import _pyomo
from ._columns import describe_columns, expand_inputs, list_integer_inputs
from ._files import ProgramFile, to_c, to_lp, to_mps, to_onnx
from ._gurobi import GurobiBlock, to_gurobi
from ._options import as_margin, as_segment_count, emit_warnings, make_leaf_options
from ._pyomo_variables import (
    is_integer_variable,
    is_plain_variable,
    match_columns,
    match_units,
    require_scalars,
)
from ._warm_start import describe_embedding, warm_start

__all__ = [
    "SPEC_VERSION",
    "GurobiBlock",
    "LeafPolytope",
    "ProgramFile",
    "boundary_jumps",
    "leaf_from_binaries",
    "leaf_from_pyomo",
    "leaf_polytopes",
    "predict_spec",
    "pwl_error_bound",
    "repair_solution",
    "to_c",
    "to_gurobi",
    "to_idaes",
    "to_json",
    "to_lp",
    "to_mps",
    "to_onnx",
    "to_pyomo",
    "to_spec",
    "warm_start",
]

SPEC_VERSION: int = _core.SPEC_VERSION


def _write_spec_text(model: Any, *selection: Any) -> str:
    spec = _core.to_spec(
        get_native_model(model), make_leaf_options(model, *selection), make_control()
    )
    emit_warnings(spec.warnings, stacklevel=4)
    return spec.text


def to_spec(
    model: Any,
    bounds: BoundsLike = None,
    *,
    prune_empty: bool = True,
    X: ArrayLike | None = None,
    prune_unreached: bool = False,
    tol: float = 1e-7,
) -> dict[str, Any]:
    """The crisp tree as a dict in the layout of jax-ldt's version 1 spec.

    The arguments are those of `leaf_polytopes`. A split with no remaining leaf on one side is
    replaced by its other child, so with `prune_unreached` a sibling covers each pruned leaf.
    """
    return json.loads(_write_spec_text(model, bounds, prune_empty, X, prune_unreached, tol))


def to_json(
    model: Any,
    path: PathLike | None = None,
    *,
    bounds: BoundsLike = None,
    prune_empty: bool = True,
    X: ArrayLike | None = None,
    prune_unreached: bool = False,
    tol: float = 1e-7,
) -> str:
    """`to_spec` as JSON text, which is also written to `path` if there is one."""
    text = _write_spec_text(model, bounds, prune_empty, X, prune_unreached, tol)
    if path is not None:
        _core.write_text(path, text)
    return text


def predict_spec(spec: SpecLike, X: ArrayLike) -> Array:
    """A spec's prediction at X, (n, p) or one row: (n,) for one target, else (n, targets)."""
    model = from_spec(spec)
    rows = np.array(X, dtype=object) if model.categories_ else as_array(X, "X")
    return model.predict(np.atleast_2d(rows))


def leaf_from_binaries(spec: SpecLike, z: ArrayLike) -> int:
    """The id of the leaf with the largest entry of z, which has one per leaf, in node order."""
    return _core.leaf_from_binaries(read_spec_text(spec), np.ravel(as_array(z, "z")))


def pwl_error_bound(model: Any, K: int | None = None) -> dict[str, Array]:
    """How far the form with K linear segments per band can be from a C1 model, anywhere.

    Returns `over`, `under` and their maximum `bound`, each (outputs,): the approximation less the
    model lies in [-under, over]. All are 0, and K is ignored, for a model without bands.
    """
    error = _core.pwl_error_bound(get_native_model(model), as_segment_count(K))
    return {"over": error.over, "under": error.under, "bound": error.bound}


def _resolve_form(model: _core.Model, formulation: str, method: str | None) -> tuple[str, Any]:
    """The formulation's name and native form."""
    if formulation not in ("auto", "tree", "pwl", "smooth", "epigraph"):
        raise ValueError(
            f"formulation must be 'auto', 'tree', 'pwl', 'smooth' or 'epigraph', "
            f"not {formulation!r}"
        )
    if method not in ("auto", "bigm", "hull", None):
        raise ValueError(f"method must be 'auto', 'bigm', 'hull' or None, not {method!r}")
    if formulation == "auto":
        formulation = _core.select_form_preferring_leaves(model).name
    as_disjunction = formulation == "tree" and method != "auto"
    return formulation, _core.Form["disjunction" if as_disjunction else formulation]


def _describe_narrow_columns(model: _core.Model, formulation: _core.Formulation) -> Iterable[str]:
    """The block's rows are scaled, but it cannot scale the rows that the user adds."""
    for description, column in zip(describe_columns(model), formulation.columns, strict=True):
        if column.is_below_tolerance():
            yield (
                f"{description} varies by only {column.unit:.2g}, which is below solvers' "
                "tolerances: divide it by that value in your own objective and constraints"
            )


def to_pyomo(
    model: Any,
    m: Any = None,
    x: Any = None,
    y: Any = None,
    bounds: BoundsLike = None,
    *,
    formulation: str = "auto",
    K: int | None = None,
    smoothing: float = 0.0,
    method: str | None = "auto",
    name: str = "difftree",
    domain: str = "auto",
    constraints: Sequence[str] | str = (),
    confidence: float | None = None,
    integer: ColumnsLike = None,
    units: Mapping[str, Any] | None = None,
    margin: float | None = None,
    prune_empty: bool = True,
    X: ArrayLike | None = None,
    prune_unreached: bool = False,
    tol: float = 1e-7,
) -> Any:
    """Add a block that makes `y` the model's prediction at `x`, and return it.

    Parameters
    ----------
    m : the ConcreteModel, Block or Disjunct to add it to, under `name`; by default a new model.
        An error leaves it unchanged.
    x, y : the inputs and outputs, as an indexed Var, a dict or a list. Labels are matched to the
        column names, ignoring case. By default the block creates them. Their bounds are tightened
        to the box and, for a tree, to the outputs' range, except inside a Disjunct. An entry may
        also be a number, a Param or an expression; for a categorical input, a label or
        {label: variable}.
    constraints, confidence, integer : as in `difftree.optimize`. An integer Var in `x` counts as
        named in `integer`.
    units : {column name: Pyomo unit} of the training data, to which arguments are converted.
        Without it, an argument's value is taken in its own units.
    formulation : "tree" selects a leaf; "pwl" has one binary per hinge or ReLU unit whose sign
        varies; "smooth" has none, for NLP solvers. "auto" is "tree" for a tree, else "pwl".
        "epigraph" has none for a convex output, whose variable is then at least the model's value,
        or for a concave one, whose variable is at most that.
    K : for "pwl" on a C1 model, the number of linear segments per band.
    smoothing : for "smooth", rounds off each hinge that has no band, by at most this fraction of
        the range of its input.
    method : for "tree", "auto" is a compact convex-hull form with one binary per level. "bigm" and
        "hull" apply Pyomo's GDP transformation to a Disjunction with one binary per leaf, and None
        leaves that to you.
    margin : for "tree", excludes the points within this fraction of the box of any split. By
        default only splits with a jump have a gap, so that `predict` reproduces every solution.
    prune_empty, X, prune_unreached, tol : for "tree", as in `to_spec`.

    Returns
    -------
    A block with `x` and `y` (by index or column name), `formulation`, `n_binaries` and
    `n_domain_binaries`. "tree" adds `leaf[id].binary_indicator_var` and `choose`; "pwl" adds
    `z`, `on`, `K` and `error_bound`. A model with a link adds `score`, of which `y` is a function.
    """
    native = get_native_model(model)
    formulation, form = _resolve_form(native, formulation, method)
    if not 0 <= smoothing < 1:
        raise ValueError(f"smoothing must be at least 0 and below 1, not {smoothing!r}")
    parent = _pyomo.import_pyomo().ConcreteModel() if m is None else m
    _pyomo.check_parent(parent, name)
    given_inputs = match_columns(x, "x", native.input_names)
    if formulation not in ("smooth", "epigraph"):
        integer = list_integer_inputs(integer, given_inputs, is_integer_variable)
    inputs = expand_inputs(native, given_inputs)
    outputs = match_columns(y, "y", native.output_names)
    require_scalars(inputs, "x", _core.get_feature_names(native))
    require_scalars(outputs, "y", native.output_names)
    options = _core.FormulationOptions(
        form,
        make_leaf_options(model, None, prune_empty, X, prune_unreached, tol),
        as_segment_count(K),
        as_margin(margin),
        local=_pyomo.is_inside_disjunct(parent),
        substitute_extreme_inputs=not any(map(is_plain_variable, inputs)),
        substitute_extreme_outputs=not any(map(is_plain_variable, outputs)),
    )
    problem = make_optimize_options(
        native, None, None, constraints, bounds, domain, confidence=confidence, integer=integer
    )
    rows = _core.formulate(native, problem, options, make_control())
    emit_warnings([*rows.warnings, *_describe_narrow_columns(native, rows)])
    writer = _pyomo.BlockWriter(rows, native, options.local)
    writer.write(inputs + outputs, match_units(units, native), smoothing)
    block = writer.block
    block.formulation = formulation
    block.n_binaries, block.n_domain_binaries = rows.count_binaries(), rows.count_domain_binaries()
    if formulation != "tree":
        block.K = rows.segments
        block.native_model = native
    if formulation == "pwl":
        block.error_bound = pwl_error_bound(model, rows.segments)
    transform = form == _core.Form.disjunction and method is not None
    writer.attach(parent, name, f"gdp.{method}" if transform else None)
    if formulation not in ("smooth", "epigraph") and not (options.local or prune_unreached):
        block.embedding = describe_embedding(writer, rows, native, domain, as_margin(margin))
    if m is None:
        block.own_model = [parent]  # A block refers to its parent only weakly.
    return block


def leaf_from_pyomo(block: Any) -> int:
    """The id of the leaf that a solved `to_pyomo` block selected, for `repair_solution`.

    "pwl" and "smooth" have no leaf binaries, and give the leaf that the solved x routes to. Raises
    ValueError if the block is not solved or its binaries are fractional.
    """
    if not hasattr(block, "formulation"):
        raise TypeError(f"block must come from to_pyomo, but it is a {type(block).__name__}")
    if block.formulation == "tree":
        return _pyomo.get_selected_leaf(block)
    x = encode_inputs(block.native_model, [_pyomo.get_solved_inputs(block)])
    return int(_core.apply(block.native_model, x, 1)[0])


def to_idaes(model: Any, **options: Any) -> Any:
    """The model as an IDAES surrogate, for `SurrogateBlock.build_model`.

    By default it has no binaries and a continuous slope, as IPOPT requires. `options` are
    arguments of `to_pyomo`, here with the defaults `formulation="smooth"` and `smoothing=3e-5`.
    They may also be passed to `build_model`.
    """
    try:
        from ._idaes import DifftreeSurrogate
    except ImportError as error:
        raise ImportError("to_idaes needs IDAES: pip install idaes-pse") from error
    return DifftreeSurrogate(model, options)
