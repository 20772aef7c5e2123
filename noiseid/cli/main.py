"""The commands and their options. Each imports what it needs only when it runs."""

import json
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

import noiseid as ni
from noiseid.views.terminal import note, say

app = typer.Typer(
    help="What would have happened to this unit, had we acted differently? noiseid finds the noises that "
    "the question needs, and touches nothing else. Start with: noiseid demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Model = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A .scm or .nid file, a graph file, or a graph's text: 'X -> Y'."),
]
_DATA = "A CSV, TSV, xlsx, Parquet, Stata or .npz file; - is standard input."
Data = Annotated[str, typer.Argument(metavar="DATA", help=_DATA)]
Do = Annotated[
    list[str] | None,
    typer.Option(help="An intervention: hard 'Y = 5', semi-soft 'Y <- Y + 2' or soft 'Y := X + e_Y'. Repeatable."),
]
Target = Annotated[list[str] | None, typer.Option(help="A variable to report; by default the descendants. Repeatable.")]
Hidden = Annotated[list[str] | None, typer.Option(help="A variable to treat as unobserved. Repeatable.")]
Given = Annotated[list[str] | None, typer.Option(help="One unit's observed value, as X=1. Repeatable.")]
Json = Annotated[bool, typer.Option("--json", help="Write JSON.")]
Backend = Annotated[str, typer.Option(help="What fits the mechanisms: flows, linear, or another installed one.")]
Seed = Annotated[int, typer.Option(min=0, help="Fixes every random draw.")]
Header = Annotated[str | None, typer.Option(help="Comma-separated column names, for DATA with no header.")]


@app.command()
def plan(
    model: Model,
    do: Do = None,
    target: Target = None,
    hidden: Hidden = None,
    given: Given = None,
    as_json: Json = False,
    draw: Annotated[Path | None, typer.Option(help="Draw the plan on the graph, as .svg, .png or .pdf.")] = None,
) -> None:
    """Show which noises, mechanisms and columns a question needs, and why."""
    from noiseid.files.atomic import refuse_overwrite

    refuse_overwrite([draw], [model])
    scm = ni.read(model)
    if not do and not scm.model.exposures:
        raise ni.NoiseIdError('Name an intervention, as in --do "X = 1".')
    found = ni.plan(scm, do=do, targets=target, hidden=hidden, evidence=unit(scm, given))
    if draw:
        found.plot().save(draw)
    parts = {part: sorted(getattr(found, part)) for part in ("noises", "mechanisms", "columns", "prior")}
    say(json.dumps(parts) if as_json else found)


@app.command()
def answer(
    model: Model,
    data: Annotated[str | None, typer.Argument(metavar="[DATA]", help=_DATA)] = None,
    do: Do = None,
    target: Target = None,
    given: Given = None,
    hidden: Hidden = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write here, as .csv, .tsv, .xlsx, .parquet, .json or .npz."),
    ] = None,
    as_json: Json = False,
    backend: Backend = "flows",
    seed: Seed = 0,
    draws: Annotated[int | None, typer.Option(min=2, help="Draws for each row that has to be sampled.")] = None,
    names: Header = None,
    report: Annotated[
        Path | None, typer.Option(help="Also write an .html page with the plan, intervals, checks and assumptions.")
    ] = None,
    train: Annotated[str | None, typer.Option(help="For --report: the rows that trained MODEL, if not DATA.")] = None,
) -> None:
    """Answer for every row of DATA, or for the unit that --given describes.

    Mechanisms that the model lacks are fitted from DATA. The output is every input row and column, plus
    <target>_cf. For an uncertain answer that is the mean or the likeliest level, and the columns beside it
    hold the central 90% interval or the probabilities.
    """
    from noiseid.cli.answering import Command
    from noiseid.files.atomic import refuse_overwrite
    from noiseid.questions.question import Wording

    if not do:
        raise ni.NoiseIdError('Name an intervention with its value, as in --do "X = 1".')
    scm = ni.read(model)
    command = Command(scm.model, Wording(do, target, hidden), data, header(names), backend, seed, draws)
    if report or train:
        from noiseid.cli.reporting import prepare

        prepare(report, train)
    refuse_overwrite([output, report], [model, data, train])
    one_unit = bool(given) or data is None
    if command.trainer and not one_unit:
        command.answer_rows(command.trainer, output, as_json)
    else:
        command.answer_unit(unit(scm, given) or {}, output, as_json)
    if report:
        from noiseid.cli.reporting import write

        write(command, (unit(ni.SCM(command.model), given) or {}) if one_unit else None, train, report)


@app.command()
def fit(
    model: Model,
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .nid file to write.")],
    do: Do = None,
    target: Target = None,
    hidden: Hidden = None,
    backend: Backend = "flows",
    seed: Seed = 0,
    refit: Annotated[bool, typer.Option("--refit", help="Replace the mechanisms that the model has.")] = False,
    time_budget: Annotated[float | None, typer.Option(min=0, help="Seconds to spend at most.")] = None,
    names: Header = None,
) -> None:
    """Fit the mechanisms that a question needs, or with no question all of them, and save the model."""
    from noiseid.files.atomic import refuse_overwrite

    refuse_overwrite([output], [model, data])
    if output.suffix.lower() not in (".nid", ".scm"):
        raise ni.NoiseIdError(f"End the output's name in .nid, since {output} would not keep the mechanisms.")
    fitted = ni.fit(
        model,
        data,
        do,
        target,
        backend,
        seed,
        hidden=hidden,
        refit=refit,
        time_budget=time_budget,
        names=header(names),
    )
    fitted.save(output)
    say(fitted)


@app.command()
def check(
    model: Model,
    data: Data,
    do: Do = None,
    target: Target = None,
    hidden: Hidden = None,
    backend: Annotated[str | None, typer.Option(help="What fits missing mechanisms: the model's, or flows.")] = None,
    seed: Seed = 0,
    names: Header = None,
    as_json: Json = False,
) -> None:
    """Test the mechanisms and the graph against DATA, and exit with 1 on any finding. A bare graph will do."""
    found = ni.check(model, data, do=do, targets=target, hidden=hidden, backend=backend, seed=seed, names=header(names))
    findings = [finding._asdict() for finding in found.findings]
    parts = {"passed": found.passed, "missing_edges": found.missing_edges, "findings": findings, "notes": found.notes}
    say(json.dumps(parts) if as_json else found)
    raise typer.Exit(0 if found.passed else 1)


@app.command()
def verify(
    model: Annotated[str | None, typer.Argument(metavar="[MODEL]", help="A model or graph to check.")] = None,
    do: Do = None,
    target: Target = None,
    given: Given = None,
    hidden: Hidden = None,
    models: Annotated[int, typer.Option(min=1, help="How many random models to try, with no MODEL.")] = 300,
    seed: Seed = 0,
    latex: Annotated[bool, typer.Option("--latex", help="Write the derivation alone, as LaTeX.")] = False,
) -> None:
    """Check the theorems, the planner and the engine against brute force, on random models or on MODEL."""
    scm = None if model is None else ni.read(model)
    if latex and not (scm and do):
        raise ni.NoiseIdError("A derivation needs a MODEL and a --do.")
    evidence = unit(scm, given) if scm else given
    report = ni.verify(scm, do=do, targets=target, evidence=evidence, hidden=hidden, models=models, seed=seed)
    if latex and report.passed and not report.latex:
        raise ni.NoiseIdError(report.derivation or "A derivation needs an equation for every variable.")
    say(report.latex if latex and report.passed else report)
    raise typer.Exit(0 if report.passed else 1)


@app.command()
def demo() -> None:
    """Ask what credit each applicant would have had as the other sex, on the German credit data."""
    from noiseid.cli.demo import run

    run()


def header(names: str | None) -> list[str] | None:
    return [name.strip() for name in names.split(",")] if names else None


def unit(scm: "ni.SCM", given: list[str] | None) -> dict[str, object] | None:
    from noiseid.symbolic.actions import observations

    return observations(scm.model, given) if given else None


def main() -> None:
    """Exit with 0 when done, 1 when a verification or check failed, and 2 on bad input."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
        try:
            app(prog_name="noiseid")
        except ni.NoiseIdError as error:
            note(f"Error: {error}")
            sys.exit(2)
        except BrokenPipeError:  # the reader has seen enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
