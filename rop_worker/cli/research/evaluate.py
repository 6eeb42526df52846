"""`rop evaluate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rop_worker.cli.options import Config, Model
from rop_worker.cli.progress import counting
from rop_worker.cli.research.extras import require_train_extra
from rop_worker.grading.results import OperatingPoint
from rop_worker.text.errors import UserError


class _Level(StrEnum):
    """The same values as `evaluation.units.Level`, which is slow to import."""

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
    if not pool and (len(files) > 1 or files[0].suffix == ".json"):
        raise UserError("name one manifest, or pool several results with --pool")
    if pool and (model or predictions or sensitivity or save_to):
        raise UserError("--pool takes finished results, and no model")
    if predictions and (model or operating_point or save_to):
        raise UserError("a CSV of --predictions has no --model, --operating-point or --save-to")
    if threshold is not None and not predictions:
        raise UserError("--threshold is for --predictions; a bundle has --operating-point")
    if sensitivity is not None and not 0.5 <= sensitivity < 1:
        raise UserError("--sensitivity is at least 0.5 and below 1, such as 0.95")
    if fit_plus and (predictions or pool):
        raise UserError("--fit-plus measures photographs, so it takes no --predictions or --pool")
    if fit_plus and sensitivity:
        raise UserError("use --fit-plus and --sensitivity in turn, the second with the first's bundle as --model")
    if save_to and not (sensitivity or fit_plus):
        raise UserError("--save-to needs --sensitivity or --fit-plus")
    if level and not (sensitivity or pool):
        raise UserError("--level is for --sensitivity or --pool; the figures always cover every level")

    from rop_worker.config.settings import load_settings
    from rop_worker.evaluation import page, run
    from rop_worker.evaluation.measure import Options
    from rop_worker.evaluation.sites.site_files import pool_files
    from rop_worker.evaluation.summary import summary
    from rop_worker.evaluation.units import Level

    if threshold is None:
        threshold = Options.threshold
    options = Options(threshold=threshold, seed=seed, pictures=pictures)
    chosen_level = Level(level) if level else None
    job = run.EvaluationRequest(files[0], out, options, every_row, sensitivity, chosen_level, save_to, fit_plus)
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
    for line in summary(result):
        print(line)
    if save_to:
        print(f"Saved to {save_to}")
    print(f"Wrote {out / page.PAGE}")
