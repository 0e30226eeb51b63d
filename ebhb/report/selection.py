"""Choose which groups to show when there are too many to show all."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

LABELLED = 24  # As many labelled rows as fit on a page.
FAMILIES = 4  # Panels in one plot.


def worst(rows: pd.DataFrame, count: int) -> np.ndarray:
    """Return the positions of the rows in which EB and HB differ most, worst first."""
    return rows["gap"].fillna(0).reset_index(drop=True).nlargest(count).index.to_numpy()


def labelled(families: Iterable[pd.DataFrame]) -> list[pd.DataFrame]:
    """Return the rows of each family that a plot with a label on every row has room for."""
    families = list(families)
    room = LABELLED // (1 if len(families) <= 2 else 2)
    # Leaving out only a few would puzzle more than it helps.
    return [rows if len(rows) <= 1.5 * room else representative(rows, room) for rows in families]


def representative(rows: pd.DataFrame, count: int, flagged: int = 8) -> pd.DataFrame:
    """Return all rows if ``count`` allows, else the ``flagged`` worst and a spread of others."""
    if len(rows) <= count:
        return rows
    chosen = worst(rows, min(flagged, count // 3))
    ranked = np.argsort(rows["hb_mean"].to_numpy(), kind="stable")
    others = ranked[~np.isin(ranked, chosen)]
    spread = others[np.linspace(0, len(others) - 1, count - len(chosen)).round().astype(int)]
    return rows.iloc[ranked[np.isin(ranked, np.r_[chosen, spread])]]
