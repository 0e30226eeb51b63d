"""When a difference between EB and HB matters, and when it is more than Monte Carlo error."""

from functools import reduce

import numpy as np
import pandas as pd

MISS = 0.5  # An interval may miss half as often again as it claims: 92.5% passes for 95%.
SHIFT = 0.25  # In HB standard deviations.
WIDTH = 0.25
NULL = 0.1  # In the probability of being exactly 0.

OF_MEANS = ["shift", "shift_mcse"]  # The columns with which only the means are judged.


def least_mass(ci_prob: float) -> float:
    """Return the least HB probability that an EB interval may hold."""
    return ci_prob - _allowance(ci_prob)


def gap(rows: pd.DataFrame, ci_prob: float) -> pd.Series:
    """Return each row's largest difference, as a multiple of what is tolerated."""
    return reduce(np.fmax, (size for size, _ in _differences(rows, ci_prob).values()))


def failures(rows: pd.DataFrame, ci_prob: float) -> dict[str, np.ndarray]:
    """Mark the rows in which EB is ``short`` or ``wide``, ``shifted``, or off in ``null``.

    A row is marked when it is two Monte Carlo standard errors past the tolerance, and its
    difference is larger than noise would make the largest among so many rows.
    """
    chance = max(3.0, np.sqrt(2 * np.log(max(len(rows), 1))) + 1)
    return {
        kind: ((size - 2 * error > 1) & (size > chance * error)).to_numpy()
        for kind, (size, error) in _differences(rows, ci_prob).items()
    }


def _allowance(ci_prob: float) -> float:
    return MISS * min(1 - ci_prob, 0.2 * ci_prob)


def _differences(rows: pd.DataFrame, ci_prob: float) -> dict[str, tuple[pd.Series, pd.Series]]:
    """Return each kind of difference and its Monte Carlo error, in units of its tolerance."""
    found = {"shifted": (rows["shift"].abs() / SHIFT, rows["shift_mcse"] / SHIFT)}
    if "eb_mass" in rows:
        unit = _allowance(ci_prob)
        found["short"] = (ci_prob - rows["eb_mass"]) / unit, rows["eb_mass_mcse"] / unit
        # An interval that ends on a point mass jumps in width, so its sd must be wider too.
        wider = np.fmin(rows["width_ratio"], rows["eb_sd"] / rows["hb_sd"] * (1 + WIDTH / 2))
        found["wide"] = (wider - 1) / WIDTH, rows["width_ratio_mcse"] / WIDTH
    if "eb_null" in rows:
        found["null"] = (
            (rows["eb_null"] - rows["hb_null"]).abs() / NULL,
            rows["hb_null_mcse"] / NULL,
        )
    return found
