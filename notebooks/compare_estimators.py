"""Which estimator of the prior, and which correction, should a small meta-analysis use?

    python notebooks/compare_estimators.py [--out results] [--quick]

Data are simulated from the design of the 13 BCG vaccine trials, at their REML estimate.
"""

import argparse
from pathlib import Path

import ebhb

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--out", type=Path, help="a folder for the table and page")
parser.add_argument("--quick", action="store_true", help="a few replications, as a check")
options = parser.parse_args()

estimators = ["ml", "reml", "moments", "paule_mandel", "penalized"]
repairs = ["ml+kass_steffey", "reml+kass_steffey", "reml+prasad_rao", "morris", "robust"]

model = ebhb.models.bcg()
study = ebhb.coverage(
    model,
    truth=ebhb.eb.fit(model, "reml"),
    replications=20 if options.quick else 2000,
    methods=[*estimators, *repairs, "hb"],
    random_seed=1,
)
print(study)

# Width is worth comparing only among the methods that cover.
table = study.table
covering = table[table["coverage"] + 2 * table["coverage_se"] >= study.ci_prob]
print("\nWithin two standard errors of 95% or above it, narrowest first:")
print(covering.sort_values("width")[["coverage", "width", "rmse"]].round(3))

if options.out:
    options.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.out / "estimators.csv")
    study.to_html(options.out / "estimators.html", "Estimators and corrections for the BCG trials")
