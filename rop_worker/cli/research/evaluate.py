"""`rop evaluate`."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from rop_worker.cli.options import Config, Model
from rop_worker.cli.progress import counting
from rop_worker.cli.research.extras import require_train_extra
from rop_worker.grading.results import OperatingPoint
from rop_worker.text.errors import UserError


class _Level(StrEnum):
    IMAGE = "image"
    EYE = "eye"
    PATIENT = "patient"


def evaluate(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="MANIFEST", help="A labelled set. With --pool, evaluation.json files or a CSV of counts."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write evaluation.json and evaluation.html here.")],
    model: Model = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Judge these predictions instead of a bundle.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, metavar="P", help="The ROP probability that flags a row of --predictions.", show_default="0.5"
        ),
    ] = None,
    operating_point: Annotated[OperatingPoint | None, typer.Option(show_default="balanced")] = None,
    every_row: Annotated[bool, typer.Option("--all", help="Test on every row, not only the held-out ones.")] = False,
    sensitivity: Annotated[
        float | None, typer.Option(metavar="S", help="Choose an operating point with this sensitivity, such as 0.95.")
    ] = None,
    level: Annotated[
        _Level | None, typer.Option(help="For --sensitivity and --pool.", show_default="the highest with labels")
    ] = None,
    fit_plus: Annotated[
        bool, typer.Option("--fit-plus", help="Fit the cut-offs for pre-plus and plus to the labels.")
    ] = False,
    save_to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save a bundle with that point, or those cut-offs, here.")
    ] = None,
    pool: Annotated[bool, typer.Option("--pool", help="Pool the results of several sites.")] = False,
    pictures: Annotated[int, typer.Option(min=0, max=100, metavar="N", help="Photographs of each kind of error.")] = 6,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="For the bootstrap.")] = 0,
    config: Config = None,
) -> None:
    """Measure a model on a labelled set, choose an operating point or cut-offs for plus, or pool sites."""
    require_train_extra()
    faults = {
        "name one manifest, or pool several results with --pool": not pool
        and (len(files) > 1 or files[0].suffix == ".json"),
        "--pool takes finished results, and no model": pool and (model or predictions or sensitivity or save_to),
        "a CSV of --predictions has no --model, --operating-point or --save-to": predictions
        and (model or operating_point or save_to),
        "--threshold is for --predictions; a bundle has --operating-point": threshold is not None and not predictions,
        "--sensitivity is at least 0.5 and below 1, such as 0.95": sensitivity is not None
        and not 0.5 <= sensitivity < 1,
        "--fit-plus measures photographs, so it takes no --predictions or --pool": fit_plus and (predictions or pool),
        "use --fit-plus and --sensitivity in turn, the second with the first's bundle as --model": fit_plus
        and sensitivity,
        "--save-to needs --sensitivity or --fit-plus": save_to and not (sensitivity or fit_plus),
        "--level is for --sensitivity or --pool; the figures always cover every level": level
        and not (sensitivity or pool),
    }
    if fault := next((message for message, found in faults.items() if found), None):
        raise UserError(fault)

    from rop_worker.config.settings import load_settings
    from rop_worker.evaluation import page, run
    from rop_worker.evaluation.measure import Options
    from rop_worker.evaluation.sites.site_files import pool_files
    from rop_worker.evaluation.units import Level

    options = Options(threshold=0.5 if threshold is None else threshold, seed=seed, pictures=pictures)
    job = run.EvaluationRequest(
        files[0], out, options, every_row, sensitivity, Level(level) if level else None, save_to, fit_plus
    )
    try:
        if pool:
            if {out.resolve(), out.resolve() / page.RESULT} & {file.resolve() for file in files}:
                raise UserError(f"--out {out} holds one of the results to pool; name another folder")
            result = pool_files(files, job.level)
            page.write_evaluation(out, result)
        elif predictions:
            result = run.evaluate_file(job, predictions)
        else:
            settings = load_settings(config, model=model, operating_point=operating_point)
            result = run.evaluate_bundle(job, settings, counting)
    except OSError as error:
        raise UserError(f"{error.filename or out}: {error.strerror}") from error
    print(*_summary(result), *[f"Saved to {save_to}"] * bool(save_to), f"Wrote {out / page.PAGE}", sep="\n")


def _summary(result: dict[str, Any]) -> Iterator[str]:
    from rop_worker.evaluation.page import figure_text

    def line(title: str, figures: dict[str, Any], *names: str) -> str:
        found = (
            f"{name.replace('_', ' ').replace('auc', 'AUC')} {figure_text(figures[name])}"
            for name in names
            if figures.get(name)
        )
        return f"{title}: {', '.join(found)}"

    yield from result["notes"]
    for level, figures in result.get("levels", {}).items():
        yield f"By {level}: {figures['units']}, of which {figures['ungradable']['count']} ungradable"
        for task in ("rop", "severity", "stage", "plus", "zone", "aggressive", "laser"):
            if task in figures:
                names = ("sensitivity", "specificity") if task == "rop" else ("accuracy", "quadratic_kappa")
                yield line(f"  {task.replace('rop', 'ROP')}", figures[task], *names, "auc")
                matrix = figures[task].get("confusion")
                if task == "rop" and matrix and (unanswered := sum(matrix["counts"][1][2:])):
                    yield f"    Counted as caught, since a reader sees them: {unanswered} unsure or ungradable with ROP"
    if pooled := result.get("pooled", {}).get("measures"):
        yield line(f"Pooled over {len(result['pooled']['sites'])} sites", pooled, "sensitivity", "specificity")
    if point := result.get("operating_point"):
        title = f"Normal below {point['normal_below']:.5g}, by {point['level']}"
        yield line(title, point["levels"][point["level"]]["rop"], "sensitivity", "specificity")
        if before := point.get("raised_from"):
            yield f"That is above the model's own {before:.3g}: it calls more normal, and may miss more ROP."
        yield "The point was chosen on these infants, so those figures are optimistic. Confirm it on others."
    if "plus_cut_offs" in result:
        yield from _plus_summary(result["plus_cut_offs"])


def _plus_summary(fitted: dict[str, Any]) -> Iterator[str]:
    yield f"Vessels measured in {fitted['measured']} labelled eyes or photographs, and not in {fitted['not_measured']}"
    for title, found in (("The model's cut-offs", fitted["before"]), ("Fitted", fitted["after"])):
        yield f"{title}: pre-plus from {found['pre_plus']:+.2f} SD, plus from {found['plus']:+.2f} SD"
        for label, counts in found["counts"].items():
            called = ", ".join(f"{count} {grade}" for grade, count in counts.items())
            yield f"  Labelled {label}, and called: {called}"
    yield "The cut-offs were fitted to these infants, so those counts are optimistic. Confirm them on others."
