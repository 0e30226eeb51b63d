"""Small published tables, each returned as a new DataFrame."""

import numpy as np
import pandas as pd


def _numbers(text: str) -> np.ndarray:
    return pd.to_numeric(np.array(text.split()))


def eight_schools() -> pd.DataFrame:
    """Effects of coaching on test scores: Rubin (1981), J. Educational Statistics 6:377-401."""
    return pd.DataFrame(
        {
            "school": list("ABCDEFGH"),
            "y": [28, 8, -3, 7, -1, 1, 18, 12],
            "se": [15, 10, 16, 11, 9, 11, 10, 18],
        }
    )


def baseball() -> pd.DataFrame:
    """Hits in the first 45 at bats of 1970: Efron and Morris (1975), JASA 70:311-319, table 1.

    ``rest_average`` is the batting average over the rest of the season, for scoring forecasts.
    """
    players = """Clemente Robinson Howard Johnstone Berry Spencer Kessinger Alvarado Santo
        Swoboda Unser Williams Scott Petrocelli Rodriguez Campaneris Munson Alvis"""
    return pd.DataFrame(
        {
            "player": players.split(),
            "hits": _numbers("18 17 16 15 14 14 13 12 11 11 10 10 10 10 10 9 8 7"),
            "at_bats": 45,
            "rest_average": _numbers(
                """.346 .298 .276 .222 .273 .270 .263 .210 .269
                .230 .264 .256 .303 .264 .226 .285 .316 .200"""
            ),
        }
    )


def rat_tumours() -> pd.DataFrame:
    """Tumours among control rats in 71 experiments: Tarone (1982), Biometrics 38:215-220."""
    tumours = """0 0 0 0 0 0 0 0 0 0 0 0 0 0 1 1 1 1 1 1 1 1 2 2 2 2 2 2 2 2 2 1 5 2 5 3
        2 7 7 3 3 2 9 10 4 4 4 4 4 4 4 10 4 4 4 5 11 12 5 5 6 5 6 6 6 6 16 15 15 9 4"""
    rats = """20 20 20 20 20 20 20 19 19 19 19 18 18 17 20 20 20 20 19 19 18 18 25 24
        23 20 20 20 20 20 20 10 49 19 46 27 17 49 47 20 20 13 48 50 20 20 20 20
        20 20 20 48 19 19 19 22 46 49 20 20 23 19 22 20 20 20 52 46 47 24 14"""
    return pd.DataFrame({"experiment": range(1, 72), "y": _numbers(tumours), "n": _numbers(rats)})


def pumps() -> pd.DataFrame:
    """Pump failures, and thousands of hours run.

    Gaver and O'Muircheartaigh (1987), Technometrics 29:1-15.
    """
    return pd.DataFrame(
        {
            "pump": range(1, 11),
            "y": [5, 1, 5, 14, 3, 19, 1, 1, 4, 22],
            "exposure": [94.3, 15.7, 62.9, 126, 5.24, 31.4, 1.05, 1.05, 2.1, 10.5],
        }
    )


def marriage_rates() -> pd.DataFrame:
    """Marriages per 1,000 people in Italy, 1936 to 1951: a textbook Poisson-gamma example."""
    return pd.DataFrame(
        {"year": range(1936, 1952), "y": [7, 9, 8, 7, 7, 6, 6, 5, 5, 7, 9, 10, 8, 8, 8, 7]}
    )


def insurance_claims() -> pd.DataFrame:
    """How many policy holders made each number of claims in a year.

    Thyrion (1960), ASTIN Bulletin 1:142-162.
    """
    return pd.DataFrame({"claims": range(8), "count": [7840, 1317, 239, 42, 14, 4, 4, 1]})


def bcg() -> pd.DataFrame:
    """Log risk ratios of tuberculosis in 13 vaccine trials, with their variances.

    From the counts of Colditz et al. (1994), JAMA 271:698-702.
    """
    ill = _numbers("4 6 3 62 33 180 8 505 29 17 186 5 27")
    vaccinated = _numbers("123 306 231 13598 5069 1541 2545 88391 7499 1716 50634 2498 16913")
    ill_controls = _numbers("11 29 11 248 47 372 10 499 45 65 141 3 29")
    controls = _numbers("139 303 220 12867 5808 1451 629 88391 7277 1665 27338 2341 17854")
    return pd.DataFrame(
        {
            "trial": range(1, 14),
            "yi": np.log(ill / vaccinated) - np.log(ill_controls / controls),
            "vi": 1 / ill - 1 / vaccinated + 1 / ill_controls - 1 / controls,
            "latitude": [44, 55, 42, 52, 13, 44, 19, 13, 27, 42, 18, 33, 33],
        }
    )


def scotland_lip() -> pd.DataFrame:
    """Lip cancer in 56 Scottish districts: Clayton and Kaldor (1987), Biometrics 43:671-681.

    ``aff`` is the percentage of people who work in agriculture, fishing or forestry.
    """
    cases = """9 39 11 9 15 8 26 7 6 20 13 5 3 8 17 9 2 7 9 7 16 31 11 7 19 15 7 10
        16 11 5 3 7 8 11 9 11 8 6 4 10 8 2 6 19 3 2 3 28 6 1 1 1 1 0 0"""
    expected = """1.4 8.7 3 2.5 4.3 2.4 8.1 2.3 2 6.6 4.4 1.8 1.1 3.3 7.8 4.6 1.1 4.2 5.5
        4.4 10.5 22.7 8.8 5.6 15.5 12.5 6 9 14.4 10.2 4.8 2.9 7 8.5 12.3 10.1 12.7 9.4
        7.2 5.3 18.8 15.8 4.3 14.6 50.7 8.2 5.6 9.3 88.7 19.6 3.4 3.6 5.7 7 4.2 1.8"""
    aff = """16 16 10 24 10 24 10 7 7 16 7 16 10 24 7 16 10 7 7 10 7 16 10 7 1 1 7 7
        10 10 7 24 10 7 7 0 10 1 16 0 1 16 16 0 1 7 1 1 0 1 1 0 1 1 16 10"""
    return pd.DataFrame(
        {
            "district": range(1, 57),
            "y": _numbers(cases),
            "expected": _numbers(expected),
            "aff": _numbers(aff),
        }
    )


def scotland_neighbours() -> pd.DataFrame:
    """Each pair of neighbouring districts once: Breslow and Clayton (1993), JASA 88:9-25."""
    later_neighbours = """1: 5 9 11 19; 2: 7 10; 3: 6 12; 4: 18 20 28; 5: 11 12 13 19; 6: 8;
        7: 10 13 16 17; 9: 11 17 19 23 29; 10: 16 22; 11: 12; 13: 17 19; 14: 31 32 35;
        15: 25 29 50; 16: 17 21 22 29; 17: 19 29; 18: 20 28 33 55 56; 20: 55; 21: 29 50;
        23: 29 34 36 37 39; 24: 27 30 31 44 47 48 55 56; 25: 26 29; 26: 29 42 43; 27: 31 32 55;
        28: 33 45; 29: 34 43 50; 30: 38 42 44 45 56; 31: 32 35 46 47; 32: 35; 33: 45 56;
        34: 39 40 42 43 51 52 54; 35: 37 46; 36: 37 39 41; 37: 41 46; 38: 42 44 49 51 54;
        39: 40 41; 40: 41 49 52; 41: 46 49 53; 42: 43 51; 44: 48 49; 45: 56; 46: 47 53;
        47: 48 49 53; 48: 49; 49: 52 53 54; 51: 54; 52: 54; 55: 56"""
    entries = (entry.split(":") for entry in later_neighbours.split(";"))
    pairs = [(int(a), int(b)) for a, others in entries for b in others.split()]
    return pd.DataFrame(pairs, columns=["district_a", "district_b"])
