"""The polynomial comparison models in NumPy and SciPy, in jaxcode's coordinates."""

import json
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy.optimize import minimize
from scipy.special import log_ndtr

LOW, HIGH = 10.0, 99.99
WEIGHTS = np.repeat([0.2, -0.2], 5)


def lagrange(nodes, t, derivative=0):
    series = np.linalg.inv(chebyshev.chebvander(nodes, len(nodes) - 1))
    series = chebyshev.chebder(series, derivative) * (2 / (HIGH - LOW)) ** derivative
    return chebyshev.chebvander(t, len(series) - 1) @ series


class Cell:
    """One condition's trials, with the sums over items done once."""

    def __init__(self, items, first, spec):
        t, nodes = (2 * items - LOW - HIGH) / (HIGH - LOW), spec["noise_nodes"]
        fine = chebyshev.chebpts1(2 * nodes - 1)
        self.to_fine = lagrange(np.linspace(-1, 1, nodes), fine)
        basis = spec["transform_basis"]
        shapes = chebyshev.chebvander(t, len(basis) - 1) @ basis * (HIGH - LOW) / 10
        sign = (2 * first - 1)[:, None, None]
        parts = [(sign * shapes, 1), (sign * lagrange(fine, t, 1), 1), (lagrange(fine, t), 2)]
        parts = [part * WEIGHTS[:, None] ** power for part, power in parts]
        self.shape, self.slope, self.variance = (np.asfortranarray(p.sum(1)) for p in parts)
        self.lead = sign[:, 0, 0] * (items @ WEIGHTS)

    def loss(self, u_transform, u_noise, u_p):
        noise, p = (HIGH - LOW) / 4 * np.exp(u_noise), np.exp(u_p.sum())
        s = self.to_fine @ noise
        mean, root = self.lead, np.sqrt(self.variance @ s**2)
        if len(u_transform):
            mean = mean + self.shape @ u_transform
        if len(u_p):
            slope = self.slope @ s**2
            mean = mean + (1 - p) / 2 * slope
        z = mean / root
        log_p = log_ndtr(z)
        d_mean = -np.exp(-z * z / 2 - log_p) / (np.sqrt(2 * np.pi) * root)
        d_variance = -d_mean * z / (2 * root)
        d_square, d_p = d_variance @ self.variance, []
        if len(u_p):
            d_square, d_p = d_square + (1 - p) / 2 * d_mean @ self.slope, [-p / 2 * d_mean @ slope]
        return -log_p.sum(), (d_mean @ self.shape, noise * ((2 * s * d_square) @ self.to_fine), d_p)


def objective(u, cells, prior_sd=None):
    """`cells` pairs each Cell with the positions of its transform, noise and p in `u`."""
    value, slopes = 0.0, np.zeros(len(u))
    for cell, positions in cells:
        own, parts = cell.loss(*(u[each] for each in positions))
        value += own
        for each, part in zip(positions, parts, strict=True):
            slopes[each] += part
    if prior_sd is not None:
        value += np.sum((u / prior_sd) ** 2 / 2 + np.log(prior_sd * np.sqrt(2 * np.pi)))
        slopes += u / prior_sd**2
    return value, slopes


def cells_of(work, spec, cells):
    items, first = work["items"], work["first"]
    return [(Cell(items[rows], first[rows], spec), positions) for rows, positions in cells]


@cache
def _work():
    with open(sys.argv[2], "rb") as file:
        return pickle.load(file)


def pooled_fit(number):
    spec = _work()["fits"][number]
    cells = cells_of(_work(), spec, spec["cells"])
    options = dict(args=(cells,), jac=True, method="L-BFGS-B")
    found = [minimize(objective, u, options={"ftol": 1e-9}, **options) for u in spec["starts"]]
    best = min(found, key=lambda each: np.nan_to_num(each.fun, nan=np.inf))
    return minimize(objective, best.x, options={"ftol": 1e-13}, **options).fun


def fold_fits(work):
    """Each subject's and fold's fit."""
    losses = []
    for spec in work["fits"]:
        for cells, prior_sd, start in spec["jobs"]:
            arguments = (cells_of(work, spec, cells), prior_sd)
            losses.append(minimize(objective, start, arguments, "L-BFGS-B", True).fun)
    return losses


if __name__ == "__main__":
    np.seterr(all="ignore")
    if sys.argv[1] == "folds":
        print(json.dumps(fold_fits(_work())))
    else:
        with ProcessPoolExecutor(_work()["cores"]) as pool:
            print(json.dumps(list(pool.map(pooled_fit, range(len(_work()["fits"]))))))
