"""Ten folds of jaxcode's `free` observer in PyTorch: the same model, priors, grid and starts."""

import json
import math
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

CELLS, TERMS, TURN = 64, 16, 2 * math.pi
torch.set_default_dtype(torch.float64)
# With tensors this small, a second thread only adds waiting.
torch.set_num_threads(1)
FREQUENCY = 1 + torch.arange(TERMS) // 2
GRID = (torch.arange(CELLS) + 0.5) * TURN / CELLS
DEGREES = torch.arange(180) * TURN / 180


def waves(angle):
    return torch.cos(FREQUENCY * angle[:, None] - torch.arange(TERMS) % 2 * TURN / 4)


ON_GRID, FINE = waves(GRID), waves((torch.arange(360) + 0.5) * TURN / 360)
AT_CELL = GRID * 360 / TURN
BELOW = AT_CELL.long()


def tables(u):
    """P(measurement | stimulus), P(response | measurement) and the lapse, by whole degrees."""
    prior, slope = (each / (2 * FREQUENCY) for each in u[:32].view(2, TERMS))
    precision, motor = 10 * u[32].exp(), (TURN / 40 * u[33].exp()) ** 2 + (TURN / 180) ** 2 / 12
    lapse = torch.sigmoid(u[34] + math.log(0.03 / 0.97))
    share = TURN * torch.softmax(FINE @ slope, 0)
    code = torch.cumsum(share, 0) - share
    cells = code[BELOW] + (AT_CELL - BELOW) * share[BELOW]
    posterior = torch.softmax(precision * torch.cos(GRID[:, None] - cells) + ON_GRID @ prior, 1)
    estimate = torch.atan2(posterior @ GRID.sin(), posterior @ GRID.cos())
    measured = torch.softmax(precision * torch.cos(code[::2, None] - GRID), 1)
    answered = torch.softmax(torch.cos(DEGREES - estimate[:, None]) / motor, 1)
    return (1 - lapse) * measured, answered.T, lapse


def log_likelihood(u, stimulus, response):
    measured, answered, lapse = tables(u)
    return torch.log((measured[stimulus] * answered[response]).sum(1) + lapse / 180).sum(), lapse


def fitted(start, stimulus, response):
    u = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS(
        [u], max_iter=500, history_size=20, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def loss():
        optimiser.zero_grad()
        value, lapse = log_likelihood(u, stimulus, response)
        prior = 1.5 * lapse.log() + 20 * (1 - lapse).log() - u[32] ** 2 / 8 - u[33] ** 2 / 2
        value = (u[:32] ** 2).sum() / 2 - prior - value
        value.backward()
        return value

    optimiser.step(loss)
    return loss().item(), u.detach()


def held_out(fold):
    stimulus, response = (
        torch.tensor(np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)).long().T % 180
    )
    test, starts = torch.arange(len(stimulus)) % 10 == fold, torch.tensor(np.load(sys.argv[2]))
    fits = (fitted(start, stimulus[~test], response[~test]) for start in starts)
    best = min(fits, key=lambda fit: fit[0])[1]
    return log_likelihood(best, stimulus[test], response[test])[0].item()


if __name__ == "__main__":
    with ProcessPoolExecutor(int(sys.argv[3])) as pool:
        print(json.dumps([sum(pool.map(held_out, range(10)))]))
