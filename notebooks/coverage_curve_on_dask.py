"""How does coverage change with the spread between groups, in the eight schools' design?

    python notebooks/coverage_curve_on_dask.py --out results [--scheduler ADDRESS] [--quick]

Without a scheduler it starts a cluster on this machine. If it is stopped, the same command resumes.
"""

import argparse
from pathlib import Path

import pymc as pm
from distributed import Client

import ebhb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, help="a folder for the checkpoint, table and page")
    parser.add_argument("--scheduler", help="the address of a running Dask scheduler")
    parser.add_argument("--quick", action="store_true", help="a few replications, as a check")
    options = parser.parse_args()
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)

    local = {"n_workers": 1 if options.quick else None, "threads_per_worker": 1}
    client = (
        Client(options.scheduler) if options.scheduler else Client(dashboard_address=None, **local)
    )
    with client:
        study = ebhb.coverage(
            ebhb.models.eight_schools(),
            truth={"mu": 8, "tau": [5, 20] if options.quick else [1, 2.5, 5, 10, 15, 20, 30, 40]},
            replications=20 if options.quick else 2000,
            methods=["eb", "kass_steffey", "morris", "hb"],
            hyperpriors={"mu": pm.Flat.dist(), "tau": pm.HalfFlat.dist()},
            executor=client,
            checkpoint=options.out and options.out / ("quick.db" if options.quick else "curve.db"),
            random_seed=1,
        )

    print(study)
    if options.out:
        study.table.to_csv(options.out / "curve.csv")
        study.to_html(options.out / "curve.html", "Coverage in the eight schools' design")


# Dask's local workers import this file.
if __name__ == "__main__":
    main()
