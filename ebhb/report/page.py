"""Results as HTML: the page of a comparison, and what a notebook shows."""

import pandas as pd

from ..files import FilePath
from ..results import Fit
from . import diagnosis, html, pairing, selection, words
from .comparison import Comparison
from .findings import GOOD_ENOUGH, NOT_GOOD_ENOUGH

_PAGE_ROWS, _NOTEBOOK_ROWS, _LONGEST_LABEL = 1000, 20, 200
_MOST_CELLS = 25_000  # About 50 bytes each.

_MEANINGS = {
    "shift": "(EB mean − HB mean) / HB sd",
    "width_ratio": "width of the EB interval / width of the HB interval",
    "eb_mass": "HB probability inside the EB interval; eb_mass_mcse is its Monte Carlo error",
    "var_hyper": "variance from uncertainty about the hyperparameters, which EB ignores",
    "var_plugin": "the rest of hb_sd² − eb_sd²: the error of plugging in",
    "hb_null": "probability that the effect is exactly 0; eb_null is the same under EB",
}


def comparison_page(
    report: Comparison, path: FilePath | None = None, title: str | None = None
) -> str:
    """Return the self-contained page, and write it to ``path`` if one is given."""
    from . import plots

    evidence = report.evidence
    table, note = _shown(report, min(_PAGE_ROWS, _MOST_CELLS // evidence.rows.shape[1]))
    table = table[sorted(table, key=lambda name: name not in ("shift", "width_ratio", "eb_mass"))]
    meanings = {name: text for name, text in _MEANINGS.items() if name in table}
    meanings |= {name: f"{meanings[name]} (approximate)" for name in evidence.approximate}
    meanings |= {
        f"{x}_…": f"the same for the EB interval with the {words.method(x)} correction"
        for x in evidence.corrections
    }
    checks = {"HB": report.hb.diagnostics, "EB": diagnosis.diagnose(report.eb)}
    return html.render(
        "comparison.html",
        path,
        title=title or "Empirical and hierarchical Bayes, compared",
        tone={GOOD_ENOUGH: "good", NOT_GOOD_ENOUGH: "bad"}.get(report.verdict, "unsure"),
        findings=report.findings,
        figures=list(plots.figures(evidence, not pairing.is_parametric(report.eb))),
        table=table,
        note=note,
        meanings=meanings,
        hyper=_clipped(report.hyper_table, 200),
        model=words.shorten(evidence.model, 20_000),
        checks=[
            (side, x.verdict, x.findings, *diagnosis.shown_rows(x, 20))
            for side, x in checks.items()
        ],
        settings=evidence.settings,
    )


def comparison_html(report: Comparison) -> str:
    """Return the findings and the tables, for a notebook."""
    table, note = _shown(report, _NOTEBOOK_ROWS)
    brief = [f"{side}_{x}" for side in ("eb", "hb") for x in ("mean", "lower", "upper", "null")]
    table = table[[x for x in (*brief, "shift", "width_ratio", "eb_mass") if x in table]]
    return html.render(
        "notebook.html",
        headline=report.findings[0],
        sentences=report.findings[1:],
        tables=[(note, table), _clipped(report.hyper_table, _NOTEBOOK_ROWS)],
    )


def fit_html(fit: Fit) -> str:
    """Return a fit's own text and the start of its summary, for a notebook."""
    table = fit._table({"mean": fit.mean, "sd": fit.sd})
    headline, _, rest = repr(fit).partition("\n")
    return html.render(
        "notebook.html",
        headline=headline,
        sentences=(),
        text=rest,
        tables=[_clipped(table, _NOTEBOOK_ROWS)],
    )


def _shown(report: Comparison, most: int) -> tuple[pd.DataFrame, str]:
    table = report.table
    note = f"Intervals are equal-tailed, with probability {words.level(report.ci_prob)}."
    if len(table) > most:
        total = words.count(len(table), report.evidence.noun)
        note = f"The {most:,} of {total} in which EB and HB differ most. {note}"
        table = table.iloc[selection.worst(report.evidence.rows, most)]
    return table.rename(lambda label: words.shorten(label, _LONGEST_LABEL)), note


def _clipped(table: pd.DataFrame, most: int) -> tuple[str, pd.DataFrame]:
    return f"The first {most} of {len(table):,} rows." * (len(table) > most), table.head(most)
