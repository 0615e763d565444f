"""Every best known fit is reached on ten seeds, in three units."""

import sys

from benchmarks.common import ROOT, data_folder, row, table


def check():
    if data_folder() is None:
        print("The optima are skipped: JAXCODE_DATA is not set.")
        return True
    sys.path.insert(0, str(ROOT / "tests"))
    from test_real_data import reach_reference

    table("Data", "Unit", "Fits", "Worst shortfall")
    worst = []
    for name in ("averaging_simulated", "spitzer2017"):
        for unit in (1, 1000, 0.001):
            pairs = [
                pair
                for seed in range(10)
                for pair in reach_reference(data_folder(), name, unit, seed)
            ]
            worst.append(max(known.log_likelihood - fit.log_likelihood for known, fit in pairs))
            row(name, unit, len(pairs), worst[-1])
    return max(worst) < 0.01
