"""Regularity of functions: seminorms, weak derivatives, and their counterparts on graphs."""

from ._graph import graph_energy, smooth_graph
from ._seminorms import Seminorms, WeakDerivative, seminorms, weak_derivative
from ._sensitivity import Sensitivity, sensitivity
from ._study import Study, study

__all__ = [
    "Seminorms",
    "Sensitivity",
    "Study",
    "WeakDerivative",
    "graph_energy",
    "seminorms",
    "sensitivity",
    "smooth_graph",
    "study",
    "weak_derivative",
]
