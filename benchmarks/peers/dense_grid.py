"""Ten folds of a free prior and encoder on a dense 180-cell grid, in PyTorch with L-BFGS."""

import json
import math
import sys

import numpy as np
import torch

CELLS = 180
# The charge for squared slope that matches jaxcode's default smoothness of 2.
SMOOTHING = 4 * CELLS / (2 * math.pi) ** 2
torch.set_default_dtype(torch.float64)
GRID = torch.arange(CELLS) * 2 * math.pi / CELLS


def log_densities(parameters, stimulus, response):
    prior, slope, (log_precision, log_motor, lapse) = parameters
    share = torch.softmax(slope, 0)
    code = 2 * math.pi * (torch.cumsum(share, 0) - share / 2)
    logits = log_precision.exp() * torch.cos(code[:, None] - code) + share.log()[:, None]
    likelihood = torch.softmax(logits, 0)
    posterior = likelihood * torch.softmax(prior, 0)
    estimate = torch.atan2(posterior @ GRID.sin(), posterior @ GRID.cos())
    motor = torch.softmax(log_motor.exp() * torch.cos(GRID - estimate[:, None]), 1)
    density, lapse = (likelihood.T @ motor)[stimulus, response], torch.sigmoid(lapse)
    return torch.log((1 - lapse) * density + lapse / CELLS)


def held_out(stimulus, response, test):
    starts = torch.zeros(CELLS), torch.zeros(CELLS), torch.tensor([2.3, 3.7, -3.5])
    parameters = [each.requires_grad_() for each in starts]
    optimiser = torch.optim.LBFGS(
        parameters,
        max_iter=2000,
        history_size=20,
        tolerance_change=1e-7,
        line_search_fn="strong_wolfe",
    )

    def loss():
        optimiser.zero_grad()
        rough = sum(((curve - curve.roll(1)) ** 2).sum() for curve in parameters[:2])
        value = (
            SMOOTHING * rough - log_densities(parameters, stimulus[~test], response[~test]).sum()
        )
        value.backward()
        return value

    optimiser.step(loss)
    return log_densities(parameters, stimulus[test], response[test]).sum().item()


if __name__ == "__main__":
    columns = torch.tensor(np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)).long().T % CELLS
    fold = torch.arange(columns.shape[1]) % 10
    print(json.dumps([sum(held_out(*columns, fold == k) for k in range(10))]))
