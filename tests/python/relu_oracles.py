"""Small random networks, with reference results from HiGHS and from enumeration."""

import itertools
import json

import highspy
import numpy as np

import difftree as dt


class Network:
    """Layers of (first_source, weights (units, values read), bias, bands); the last is linear."""

    def __init__(self, inputs, layers):
        self.inputs, self.layers = inputs, layers

    @classmethod
    def draw_random(cls, rng, widths, skip=False, integers=False, band=0.0):
        layers, start, end = [], 0, widths[0]
        for units in widths[1:]:
            first = 0 if skip else start
            if integers:
                weights = rng.integers(-1, 2, (units, end - first)).astype(float)
                bias = rng.integers(-1, 2, units) * rng.integers(0, 2, units) / 2
            else:
                weights = rng.normal(size=(units, end - first)) * np.sqrt(2 / (end - first))
                bias = 0.3 * rng.normal(size=units)
            layers.append((first, weights, bias, band * rng.uniform(0.2, 1, units)))
            start, end = end, end + units
        return cls(widths[0], layers)

    def to_model(self, directory):
        """Built through a model file, because from_weights has no skip connections or bands."""
        path = directory / "network.json"
        outputs = len(self.layers[-1][2])
        dt.from_weights([np.zeros((self.inputs, outputs))], [np.zeros(outputs)]).save(path)
        content = json.loads(path.read_text())
        layers = [
            {
                "first_source": int(first),
                "weights": {"rows": len(W), "cols": W.shape[1], "values": W.ravel().tolist()},
                "bias": bias.tolist(),
                "bands": bands.tolist() if bands.any() else [],
            }
            for first, W, bias, bands in self.layers
        ]
        content["network"].update(hidden=layers[:-1], output=layers[-1] | {"bands": []})
        path.write_text(json.dumps(content))
        return dt.load(path)

    def enumerate_jacobians(self, lo, hi):
        """The Jacobian of every linear region with an interior, by enumerating unit phases."""
        units = [
            (first, w, b)
            for first, W, bias, _ in self.layers[:-1]
            for w, b in zip(W, bias, strict=True)
        ]
        p = self.inputs

        def compose_form(values, first, weights, bias):
            return weights @ values[first : first + weights.shape[-1]] + np.multiply.outer(
                bias, np.eye(p + 1)[p]
            )

        def enumerate_regions(values, rows):
            if len(values) - p == len(units):
                yield compose_form(values, *self.layers[-1][:3])[:, :p]
                return
            preactivation = compose_form(values, *units[len(values) - p])
            if not preactivation.any():
                yield from enumerate_regions(np.vstack([values, preactivation]), rows)
                return
            for sign in (1, -1):
                if has_interior([*rows, sign * preactivation], lo, hi):
                    yield from enumerate_regions(
                        np.vstack([values, preactivation * (sign > 0)]),
                        [*rows, sign * preactivation],
                    )

        return list(enumerate_regions(np.eye(p, p + 1), []))

    def maximize(self, lo, hi, objective, constraints=()):
        """Solves the big-M MILP. Forms are coefficients of (x, y); constraints, (form, lo, hi)."""
        solver = create_highs()
        solver.setOptionValue("mip_rel_gap", 1e-9)
        solver.setOptionValue("mip_feasibility_tolerance", 1e-9)
        values = [solver.addVariable(a, b) for a, b in zip(lo, hi, strict=True)]
        sizes = list(np.maximum(np.abs(lo), np.abs(hi)))
        for first, W, bias, _ in self.layers[:-1]:
            sources, big = values[first:], np.abs(W) @ sizes[first:] + np.abs(bias) + 1
            for w, b, size in zip(W, bias, big, strict=True):
                preactivation, unit, on = (
                    dot(w, sources) + b,
                    solver.addVariable(0, size),
                    solver.addBinary(),
                )
                solver.addConstrs(
                    unit >= preactivation,
                    unit <= preactivation + size * (1 - on),
                    unit <= size * on,
                )
                values.append(unit)
                sizes.append(size)
        first, W, bias, _ = self.layers[-1]
        columns = values[: self.inputs] + [
            dot(w, values[first:]) + b for w, b in zip(W, bias, strict=True)
        ]
        for form, low, high in constraints:
            level = solver.addVariable(low, high)
            solver.addConstr(dot(form, columns) == level)
        solver.maximize(dot(objective, columns))
        solved = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
        return solver.getObjectiveValue() if solved else -np.inf


def dot(coefficients, terms):
    return sum(float(c) * term for c, term in zip(coefficients, terms, strict=True))


def create_highs():
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("presolve", "off")
    return solver


def has_interior(rows, lo, hi):
    solver, p = create_highs(), len(lo)
    solver.addVars(p + 1, np.append(lo, -1e3), np.append(hi, 1))
    for row in rows:
        solver.addRow(-row[p], np.inf, p + 1, np.arange(p + 1), np.append(row[:p], -1))
    solver.changeColCost(p, -1)
    solver.run()
    return -solver.getObjectiveValue() > 1e-7


def make_grid(lo, hi, count):
    axes = [np.linspace(a, b, count) for a, b in zip(lo, hi, strict=True)]
    return np.array(list(itertools.product(*axes)))


def compute_slopes(model, X, norm):
    jacobians = model.predict_jacobian(X).reshape(len(X), -1, X.shape[1])
    return np.linalg.norm(jacobians, norm, axis=(1, 2))
