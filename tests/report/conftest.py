import matplotlib
import pytest

import ebhb
from tests.report.cases import LABELS, QUICK, doubled_schools

matplotlib.use("agg")


@pytest.fixture(scope="session")
def schools():
    return ebhb.compare(ebhb.models.eight_schools(), **QUICK)


@pytest.fixture(scope="session")
def labelled():
    return ebhb.compare(doubled_schools(LABELS), **QUICK)
