"""Reference results for trees, computed by HiGHS, and trees with degenerate geometry."""

import itertools

import numpy as np
from export_support import make_leaf, make_split, make_tree_model
from scipy.optimize import linprog

import difftree as dt


def make_constant_leaf(value, p=1):
    return make_leaf(np.zeros(p), value)


def make_spike_tree(normal=(1.0,), width=1e-9, at=0.0):
    """0, then 100 in a slab of this width, then 1, on [-1, 1]^p."""
    p = len(normal)
    beyond = make_split(normal, at + width, make_constant_leaf(100, p), make_constant_leaf(1, p))
    return make_tree_model(make_split(normal, at, make_constant_leaf(0, p), beyond), -1, 1)


def make_hinge_tree(normals, thresholds, weights, lo=-1, hi=1):
    """The sum of weight * max(0, normal . x - threshold), as a tied tree and as a network."""

    def build_subtree(level, slope, intercept):
        if level == len(normals):
            return make_leaf(slope, intercept)
        a, t, w = normals[level], thresholds[level], weights[level]
        on = build_subtree(level + 1, slope + w * a, intercept - w * t)
        return make_split(a, t, build_subtree(level + 1, slope, intercept), on)

    network = dt.from_weights([normals.T, weights[:, None]], [-thresholds, [0.0]])
    return make_tree_model(build_subtree(0, np.zeros(normals.shape[1]), 0.0), lo, hi), network


def make_lattice_tree(rng, p):
    """A tree with small integer coefficients, so that splits coincide and some leaves are flat.

    It has two outputs, p inputs on [-1, 1], and two unused inputs fixed at 0.
    """

    def build_subtree(levels):
        if levels == 0:
            slopes = np.append(rng.integers(-2, 3, (2, p)), np.zeros((2, 2)), axis=1)
            return make_leaf(slopes, rng.integers(-3, 4, 2))
        normal = np.append(rng.integers(-1, 2, p) * rng.choice([1, 2, 3]), [0, 0])
        return make_split(
            normal, rng.integers(-1, 2) / 2, build_subtree(levels - 1), build_subtree(levels - 1)
        )

    return make_tree_model(build_subtree(5), [-1] * p + [0, 0], [1] * p + [0, 0])


def list_all_leaves(model):
    return dt.export.leaf_polytopes(model, prune_empty=False)


def maximize_with_highs(c, G, h, **equalities):
    """None if infeasible."""
    solved = linprog(-np.asarray(c), G, h, bounds=(None, None), **equalities)
    return -solved.fun if solved.status == 0 else None


def compute_radius_with_highs(G, h, normal=None, threshold=None):
    """The radius of the largest ball, capped at 1, within the hyperplane if there is one."""
    p, plane = G.shape[1], {}
    in_plane = G
    if normal is not None:
        in_plane = G - np.outer(G @ normal, normal) / (normal @ normal)
        plane = {"A_eq": [np.append(normal, 0)], "b_eq": [threshold]}
    rows = np.vstack([np.column_stack([G, np.linalg.norm(in_plane, axis=1)]), np.eye(p + 1)[p]])
    return max(maximize_with_highs(np.eye(p + 1)[p], rows, np.append(h, 1), **plane) or 0.0, 0.0)


def compute_jumps_with_highs(model):
    """{(left, right): the largest jump of each output}, by trying every pair of leaves."""
    jumps = {}
    for a, b in itertools.combinations(dt.export.leaf_polytopes(model), 2):
        branch_index = next(
            i for i, (s, t) in enumerate(zip(a.path, b.path, strict=False)) if s != t
        )
        normal, threshold = a.G[branch_index], a.h[branch_index]
        G = np.vstack([np.delete(a.G, branch_index, axis=0), b.G[branch_index + 1 : len(b.path)]])
        h = np.concatenate([np.delete(a.h, branch_index), b.h[branch_index + 1 : len(b.path)]])
        if compute_radius_with_highs(G, h, normal, threshold) <= 1e-7:
            continue
        plane = {"A_eq": [normal], "b_eq": [threshold]}
        jumps[a.leaf, b.leaf] = [
            max(
                maximize_with_highs(sign * slope, G, h, **plane) + sign * offset for sign in (1, -1)
            )
            for slope, offset in zip(a.coef - b.coef, a.intercept - b.intercept, strict=True)
        ]
    return jumps
