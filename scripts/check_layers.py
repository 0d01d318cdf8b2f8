"""Check that each directory of src/ includes only headers of its own or of an earlier layer."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE_ROOT = Path(__file__).resolve().parents[1] / "src"

# In dependency order: each directory, with the public headers that it implements.
LAYERS = {
    "base": "errors limits matrix control bounds affine_expression",
    "kernels": "",
    "linalg": "",
    "solvers": "",
    "models": "dataset model model_parts input_schema reports tree_ensemble features labels",
    "io": "table atomic_file",
    "importers": "import foreign foreign_ensemble",
    "geometry": "geometry domain",
    "relaxation": "",
    "inference": "predict failures distribution inverse_design",
    "problem": "problem",
    "optimization": "optimize pareto",
    "certification": "certify verify",
    "training/data": "training_rows",
    "training/screening": "outliers",
    "training/distillation": "",
    "training/uncertainty": "",
    "training/cart": "fit_cart",
    "training/soft_tree": "fit_soft soft_parameters",
    "training/oblique_tree": "",
    "training/network": "",
    "training/log_outputs": "",
    "training/constrained": "",
    "training/smoother": "fit_smoother",
    "training/hardening": "harden",
    "training/tables": "",
    "training/model_selection": "surrogate fit_network",
    "export": "formulation local_models export",
    "sequential_design": "suggest",
    "simulation": "simulator",
    "analysis": "seminorms sensitivity graph study diagnostics",
}


def find_layer_index(path: str) -> int | None:
    """The layer of a path relative to src/, or of a public header such as difftree/model.hpp."""
    for index, (directory, headers) in enumerate(LAYERS.items()):
        public_paths = [f"difftree/{name}.hpp" for name in headers.split()]
        if path.startswith(f"{directory}/") or path in public_paths:
            return index
    return None


def find_violations() -> Iterator[str]:
    for source in sorted(SOURCE_ROOT.glob("*/**/*.?pp")):
        path = source.relative_to(SOURCE_ROOT).as_posix()
        source_index = find_layer_index(path)
        for header in re.findall(r'^#include "(.+?)"', source.read_text(), re.MULTILINE):
            header_index = find_layer_index(header)
            if source_index is None or header_index is None:
                yield f"src/{path}: LAYERS has no entry for it or for {header}"
            elif header_index > source_index:
                yield f"src/{path} includes {header}, which belongs to a later layer"


if __name__ == "__main__":
    sys.exit("\n".join(find_violations()) or None)
