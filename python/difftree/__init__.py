"""Surrogate models that you can optimise over and trust."""

from . import _core, datasets, export, plot, sobolev
from ._base import load
from ._certify import Certificate, certify
from ._constraints import ConstraintWarning
from ._estimators.cart import CartRegressor
from ._estimators.classifier import DifferentiableTreeClassifier
from ._estimators.crisp import CrispModel
from ._estimators.forest import DifferentiableForestClassifier, DifferentiableForestRegressor
from ._estimators.smoother import SobolevSmoother
from ._estimators.surrogates import HingeRegressor, ReluNetworkRegressor, fit_surrogate
from ._estimators.tree_regressor import DifferentiableTreeRegressor
from ._importers.onnx_graph import from_onnx
from ._importers.sklearn_models import from_sklearn
from ._importers.tree_ensembles import from_lightgbm, from_xgboost
from ._importers.weights_and_specs import from_spec, from_weights
from ._optimize import ActiveConstraint, Optimum, optimize
from ._outliers import OutlierWarning
from ._pareto import ParetoFront, find_pareto_front
from ._simulator import SimulatorResult, optimize_simulator
from ._suggest import suggest_runs
from ._verify import Verification, verify_constraints

__version__ = _core.version()

__all__ = [
    "ActiveConstraint",
    "CartRegressor",
    "Certificate",
    "ConstraintWarning",
    "CrispModel",
    "DifferentiableForestClassifier",
    "DifferentiableForestRegressor",
    "DifferentiableTreeClassifier",
    "DifferentiableTreeRegressor",
    "HingeRegressor",
    "Optimum",
    "OutlierWarning",
    "ParetoFront",
    "ReluNetworkRegressor",
    "SimulatorResult",
    "SobolevSmoother",
    "Verification",
    "certify",
    "datasets",
    "export",
    "find_pareto_front",
    "fit_surrogate",
    "from_lightgbm",
    "from_onnx",
    "from_sklearn",
    "from_spec",
    "from_weights",
    "from_xgboost",
    "load",
    "optimize",
    "optimize_simulator",
    "plot",
    "sobolev",
    "suggest_runs",
    "verify_constraints",
]
