"""The ``ebhb`` command. Heavy imports wait until a command runs, so that ``--help`` is instant."""

import io
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import ebhb

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_PROBABILITY = click.FloatRange(0, 1, min_open=True, max_open=True)
_COUNT = click.IntRange(1)

_FLAGS = {
    **{x: f"--{x}" for x in ("estimator", "integration", "sampler", "hyperpriors", "fixed")},
    **{"effects": "--effect", "potentials": "--potential", "correction": "--correction"},
    "var_names": "--var",
}

_MODELS = """\b
MODEL is one of:
  a name from `ebhb models`, such as eight_schools
  a Python file that defines `model` or `build(data)`
  normal    with --data, --estimate and --se
  binomial  with --data, --successes and --trials
  poisson   with --data and --counts
Leave it out to use --formula with --data."""


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        """Turn any failure into one message."""
        try:
            return super().invoke(context)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if context.params["traceback"]:
                raise
            if isinstance(error, ebhb.Error | OSError):
                raise click.ClickException(_in_options(str(error))) from None
            raise click.ClickException(
                f"{type(error).__name__}: {error}\nRun `ebhb --traceback ...` to see where."
            ) from None


def _in_options(message: str) -> str:
    """Reword the library's advice, which names arguments, with the options that stand for them."""

    def reworded(match: re.Match) -> str:
        flag, words = _FLAGS[match[1]], re.findall(r"'([^']*)'", match[2] or "")
        if match[1] == "potentials":
            words = ["=".join(pair) for pair in zip(words[::2], words[1::2], strict=False)]
        return " ".join(f"{flag} {shlex.quote(word)}" for word in words) or flag

    # An argument inside a call, as in hb.fit(sampler='pymc'), stays as it is.
    return re.sub(
        rf"(?<![(\w])({'|'.join(_FLAGS)})=('[^']*'|\[.*?\]|{{'\S+': '\w+'}})?", reworded, message
    )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(ebhb.__version__, prog_name="ebhb")
@click.option("--traceback", is_flag=True, help="Show the Python traceback of a failure.")
def main(traceback: bool) -> None:
    """Empirical and hierarchical Bayes, side by side.

    Try: ebhb compare eight_schools
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A label must not stop an ASCII terminal.


def _assignments(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    """Read options such as ``tau=5`` or ``tau=1,5,10``."""
    found = {}
    for text in given:
        name, _, values = text.rpartition("=")
        try:
            numbers = [float(x) for x in values.split(",")]
        except ValueError:
            name = ""
        if not name:
            raise click.BadParameter(f"{text!r} is not of the form NAME=NUMBER.")
        found[name.strip()] = numbers if len(numbers) > 1 else numbers[0]
    return found or None


def _roles(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    return dict(text.rpartition("=")[::2] for text in given) or None


def _listed(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    return list(given) or None


def _options(*options: Callable) -> Callable:
    def add(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def _many(flag: str, name: str, text: str) -> Callable:
    return click.option(flag, name, multiple=True, callback=_listed, metavar="NAME", help=text)


def _numbers(flag: str, text: str) -> Callable:
    return click.option(flag, multiple=True, callback=_assignments, metavar="NAME=VALUE", help=text)


def _out(*suffixes: str) -> Callable:
    def check(_context: click.Context, _option: click.Parameter, paths: tuple[Path, ...]) -> Any:
        for path in paths:
            if path.suffix.lower() not in suffixes:
                raise click.BadParameter(f"{path} must end in one of {', '.join(suffixes)}.")
            if not path.parent.is_dir():
                raise click.BadParameter(f"There is no folder {path.parent}.")
        return paths

    kind = click.Path(dir_okay=False, writable=True, path_type=Path)
    text = f"Also write a file: {', '.join(suffixes)}. Repeatable."
    return click.option("--out", "-o", type=kind, multiple=True, callback=check, help=text)


_model_options = _options(
    click.argument("model", required=False),
    click.option("--data", type=_FILE, help="A CSV, TSV or spreadsheet file."),
    click.option("--estimate", metavar="COLUMN", help="normal: each group's estimate."),
    click.option("--se", metavar="COLUMN", help="normal: its standard error."),
    click.option("--successes", metavar="COLUMN", help="binomial: the successes."),
    click.option("--trials", metavar="COLUMN", help="binomial: the trials."),
    click.option("--counts", metavar="COLUMN", help="poisson: the counts."),
    click.option("--exposure", metavar="COLUMN", help="poisson: the exposure, if not 1."),
    click.option("--group", metavar="COLUMN", help="Labels. Rows with one label are one group."),
    click.option("--formula", help='A Bambi formula, such as "y ~ x + (1|g)".'),
    click.option("--family", help="The formula's family, if not gaussian."),
    click.option("--sheet", help="The sheet of a spreadsheet that has several."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if in doubt."),
    click.option("--encoding", help="The text encoding, if not Unicode."),
    _numbers("--fixed", "Hold a hyperparameter known. Repeatable."),
    _many("--effect", "effects", "Integrate this out, in place of those detected. Repeatable."),
    click.option(
        "--potential",
        "potentials",
        multiple=True,
        callback=_roles,
        metavar="NAME=ROLE",
        help="Say that a Potential is a likelihood or a hyperprior. Repeatable.",
    ),
)
_fit_options = _options(
    _many("--var", "var_names", "Report this variable, in place of the effects. Repeatable."),
    click.option("--ci-prob", type=_PROBABILITY, help="The level of the intervals, if not 0.95."),
    click.option("--hyperpriors", type=click.Choice(["weak"]), help="Replace flat hyperpriors."),
    click.option("--cores", type=_COUNT, help="How many cores to use."),
    click.option(
        "--seed", "--random-seed", "random_seed", type=click.IntRange(0), help="Fix the result."
    ),
    click.option("--quiet", "-q", is_flag=True, help="Show no progress."),
)


@main.command(epilog=_MODELS + " A saved comparison (.nc) is shown again.")
@_model_options
@_out(".html", ".csv", ".nc")
@_fit_options
@_many("--correction", "corrections", "A repair of the EB interval to show. Repeatable.")
@click.option("--fdr", type=_PROBABILITY, help="The false discovery rate, if not 0.1.")
@click.option("--estimator", help="EB's estimator, if not ml: reml, moments, npmle, ...")
@click.option("--integration", help="EB's way of integrating, if not auto.")
@click.option("--sampler", help="HB's sampler, if not auto.")
@click.option("--draws", type=_COUNT, help="Draws for each chain.")
@click.option("--tune", type=click.IntRange(0), help="Tuning steps for each chain.")
@click.option("--chains", type=_COUNT, help="The number of chains, if not 4.")
def compare(out: tuple[Path, ...], quiet: bool, **options: Any) -> None:
    """Fit a model both ways, and say where they differ."""
    if (options["model"] or "").lower().endswith(".nc"):
        path = options.pop("model")
        if any(value is not None for value in options.values()):
            raise click.UsageError("A saved comparison is shown as it is, and takes only --out.")
        report = ebhb.load(path)
        if not isinstance(report, ebhb.Comparison):
            raise ebhb.DataError(f"{path} holds one fit, not a comparison.")
    else:
        model, options = _model(options, out)
        report = ebhb.compare(model, progressbar=not quiet, **options)
    _deliver(report, out)


@main.command(epilog=_MODELS)
@_model_options
def describe(**options: Any) -> None:
    """Show how a model is read, without fitting it."""
    model, options = _model(options)
    click.echo(ebhb.describe(model, **options))


@main.command(epilog=_MODELS)
@_model_options
@_out(".html", ".csv")
@_fit_options
@_numbers("--truth", "A true hyperparameter; tau=1,5,10 gives a curve. By default, EB's estimates.")
@_many(
    "--method", "methods", "eb, hb, a correction or an estimator. Repeatable. By default eb and hb."
)
@click.option("--replications", type=_COUNT, help="How many data sets, if not 1000.")
@click.option("--conditional", is_flag=True, default=None, help="Hold the effects fixed.")
@click.option("--checkpoint", type=click.Path(path_type=Path), help="A file to resume from.")
def coverage(out: tuple[Path, ...], quiet: bool, truth: Any, **options: Any) -> None:
    """Simulate from a model, and measure how often intervals cover."""
    model, options = _model(options, out)
    _deliver(ebhb.coverage(model, truth, progressbar=not quiet, **options), out)


@main.command()
@click.argument("file", type=_FILE)
@_out(".html", ".csv")
@click.option("--strict", is_flag=True, help="Exit with status 3 unless every check passes.")
def diagnose(file: Path, out: tuple[Path, ...], strict: bool) -> None:
    """Check the convergence of a saved fit, or of any trace (.nc)."""
    from .report.storage import read_tree, restored

    tree = read_tree(file)
    diagnostics = ebhb.diagnose(restored(tree, file) if "ebhb" in tree.children else tree)
    _deliver(diagnostics, out)
    if strict and not diagnostics.ok:
        sys.exit(3)


@main.command()
def models() -> None:
    """List the built-in models."""
    from .cli_models import FAMILIES

    sections = {"With their own data": ebhb.models.EXAMPLES}
    sections["For your data, with --data"] = {x: getattr(ebhb.models, x) for x in FAMILIES}
    formatter = click.HelpFormatter()
    for heading, builders in sections.items():
        with formatter.section(heading):
            summaries = (
                (x.__doc__ or "").partition("\n")[0].replace("``", "") for x in builders.values()
            )
            formatter.write_dl(list(zip(builders, summaries, strict=True)))
    click.echo(formatter.getvalue(), nl=False)


def _model(options: dict[str, Any], out: tuple[Path, ...] = ()) -> tuple[Any, dict[str, Any]]:
    """Return the model that the options describe, and the other options that were given."""
    from .cli_models import Request

    if options["data"] and any(path.exists() and path.samefile(options["data"]) for path in out):
        raise click.UsageError("--out would overwrite the file given as --data.")
    request = Request(**{name: options.pop(name) for name in Request.__dataclass_fields__})
    return request.build(), {name: x for name, x in options.items() if x is not None}


def _deliver(result: Any, out: tuple[Path, ...]) -> None:
    from .files import write_csv

    for path in out:
        match path.suffix.lower():
            case ".html":
                result.to_html(path)
            case ".csv":
                write_csv(result.table, path)
            case _:
                result.save(path)
    click.echo(result)
    for path in out:
        click.echo(f"Wrote {path}")


if __name__ == "__main__":
    main()
