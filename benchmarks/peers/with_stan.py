"""The hierarchical `efficient` model in Stan. Arguments: data, seed, draws, output, cores."""

import json
import sys
import tempfile

import numpy as np

from benchmarks.common import timed
from benchmarks.peers import stan

data, (seed, draws), cores = dict(np.load(sys.argv[1])), map(int, sys.argv[2:4]), int(sys.argv[5])
data |= {name: data[name] + 1 for name in ("subject", "prior")}
data |= {"blocks": len(data["prior"]), "subjects": data["subject"].max()}
with tempfile.TemporaryDirectory() as folder:
    program, compiling = stan.compiled("efficient", folder)
    # Every coordinate is near unit scale already, so only the step is tuned.
    options = {"metric": "unit_e", "iter_warmup": 100, "inits": 0.5, "show_progress": False}
    fit, seconds = timed(
        program.sample,
        data,
        chains=4,
        parallel_chains=cores,
        seed=seed,
        iter_sampling=draws,
        **options,
    )
    group = fit.stan_variable("group").reshape(4, draws, 13)
np.save(sys.argv[4], np.dstack([group[..., :10], np.exp(group[..., 10:])]))
print(json.dumps([compiling, seconds, int(fit.divergences.sum())]))
