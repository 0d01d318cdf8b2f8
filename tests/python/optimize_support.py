"""Random models and expressions, and an evaluator that is independent of the library's parser."""

import itertools

import numpy as np
from export_support import make_random_tree, replace_fields
from relu_oracles import Network

FUNCTIONS = {
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
}
MODEL_KINDS = ["tree", "box tree", "network", "smooth network"]


def make_random_model(rng, kind, p, directory):
    """A model with two outputs whose features all vary on [-1, 1] or [-2, 2]."""
    if kind.endswith("tree"):
        return make_random_tree(rng, p, 2, 4, boxes=kind == "box tree")
    band = 0.3 if kind == "smooth network" else 0.0
    network = Network.draw_random(rng, [p, 6, 5, 2], skip=rng.random() < 0.5, band=band)
    return network.to_model(directory)


def make_categorical_model(model, path, numeric_count, labels):
    """The model with its features after the first `numeric_count` as the levels of `fluid`."""
    p = numeric_count + 1
    return replace_fields(
        model,
        path,
        input_names=[f"x{j}" for j in range(numeric_count)] + ["fluid"],
        input_scaling={"mean": [0] * p, "scale": [1] * p},
        box={"lo": [-1] * numeric_count + [0], "hi": [1] * numeric_count + [len(labels) - 1]},
        categoricals=[{"index": numeric_count, "levels": labels}],
    )


def draw_expression(rng, p, depth):
    """An expression in x0, x1, ..., y0 and y1 that is defined everywhere."""
    if depth == 0:
        name = rng.choice([f"x{j}" for j in range(p)] + ["y0", "y1"] * 2)
        return f"({rng.uniform(0.3, 1.5):.2f}*{name} + {rng.normal():.2f})"
    template = rng.choice(
        [
            "({} + {})",
            "({} - {})",
            "({} * {})",
            "({} / (1 + {}^2))",
            "min({}, {})",
            "max({}, {})",
            "(abs({}) - {})",
            "(exp(0.3*{}) - {})",
            "(log(0.5 + abs({})) + {})",
            "(sqrt(abs({})) - {})",
            "(0.2*{}^3 - {})",
        ]
    )
    return template.format(draw_expression(rng, p, depth - 1), draw_expression(rng, p, 0))


def evaluate_text(text, X, Y):
    """(n,): an expression or a comparison, evaluated by NumPy."""
    columns = {f"x{j}": column for j, column in enumerate(np.transpose(X))}
    columns |= {f"y{k}": column for k, column in enumerate(np.transpose(Y))}
    return eval(text.replace("^", "**"), dict(FUNCTIONS), columns)


def make_grid(*axes):
    return np.array(list(itertools.product(*axes)), dtype=float)
