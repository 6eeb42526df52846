"""`rop grade`."""

import json
import os
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rop_clinical import PRELIMINARY_NOTICE
from rop_worker.cli.care.records import (
    BornOption,
    GestationOption,
    NameOption,
    SexOption,
    WeightOption,
    details_from_options,
    typed_date,
)
from rop_worker.cli.options import Config
from rop_worker.processes.startup import loading
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import mention_passed_over, printable

if TYPE_CHECKING:
    from rop_worker.config.settings import Settings
    from rop_worker.local.typed_patient import TypedPatient
    from rop_worker.pipeline.grade.pool import GradingPool


@dataclass(frozen=True)
class _Outputs:
    """What `rop grade` writes and prints."""

    reports: Path | None
    masks: Path | None
    as_json: bool


def grade(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="DICOM, JPEG and PNG files, and folders.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write each exam's PDF and JSON here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each exam.")] = False,
    each: Annotated[bool, typer.Option("--each", help="Make every file its own exam.")] = False,
    masks: Annotated[Path | None, typer.Option(metavar="DIR", help="Write ridge, vessel and disc masks here.")] = None,
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="A model bundle.")] = None,
    patient: Annotated[str, typer.Option("--patient", metavar="ID", help="The patient ID, for the report.")] = "",
    name: NameOption = "",
    sex: SexOption = "",
    born: BornOption = None,
    gestation: GestationOption = "",
    weight: WeightOption = "",
    on: Annotated[
        str | None, typer.Option("--on", metavar="DATE", help="The day they were taken.", show_default="today")
    ] = None,
    config: Config = None,
) -> None:
    """Grade photographs on disk, with no PACS."""
    with loading():
        from rop_worker.config.settings import load_settings
        from rop_worker.pipeline.grade.pool import GradingPool

    settings = load_settings(config, model=model)
    with closing(GradingPool.from_settings(settings)) as pool:
        # Path.is_file would raise for a name that is too long, or in a folder that may not be entered.
        is_one_file = len(paths) == 1 and os.path.isfile(paths[0])  # noqa: PTH113
        pool.launch(frame_processes=1 if is_one_file else 2)
        typed = None
        if any((patient, name, sex, born, gestation, weight, on)):
            from rop_worker.local.typed_patient import TypedPatient

            details = details_from_options(name, sex, born, gestation, weight)
            typed = TypedPatient(printable(patient.strip()), details, typed_date(on, "--on"))
        _grade(settings, pool, paths, typed, _Outputs(out, masks, as_json), each=each)


def _grade(
    settings: "Settings",
    pool: "GradingPool",
    paths: list[Path],
    typed: "TypedPatient | None",
    outputs: _Outputs,
    *,
    each: bool,
) -> None:
    with loading():  # While the pool loads the model.
        from reports import render_pdf, result_of
        from reports.text import as_text
        from rop_worker.config.site import Site
        from rop_worker.files.atomic import replacing
        from rop_worker.local.exams import find_exams
        from rop_worker.local.reports import LocalReports, grade_exams

    site = Site.from_settings(settings)
    os.umask(0o077)  # Reports name the patient.
    try:
        exams = find_exams(paths, each=each, passed_over=mention_passed_over)
        if typed:
            typed.check([exam.headers for exam in exams], settings.today())
        for folder in filter(None, (outputs.reports, outputs.masks)):
            folder.mkdir(parents=True, exist_ok=True)
        frames = 0
        for exam in exams:
            for file in exam.files:
                frames += file.header.frames if file.header else 1
        pool.cores = min(pool.cores, max(1, frames))
        with pool, tempfile.TemporaryDirectory() as scratch:
            graded = grade_exams(exams, pool, typed)
            reports = LocalReports(site, pool.version, Path(scratch), outputs.masks, typed)
            for exam in exams:
                document = reports.document(exam, graded)
                result = result_of(document) | {"model": document.model_version}
                lines = as_text(document)
                if outputs.reports:
                    pdf = outputs.reports / f"{exam.name}.pdf"
                    result["report"] = str(pdf)
                    lines.append(f"Report: {pdf}")
                    with replacing(pdf) as draft:
                        draft.write_bytes(render_pdf(document, reports.picture))
                    with replacing(pdf.with_suffix(".json")) as draft:
                        draft.write_text(json.dumps(result) + "\n")
                reports.forget_pictures(document)
                if outputs.as_json:
                    print(json.dumps(result), flush=True)
                else:
                    print("\n".join(map(printable, lines)), end="\n\n", flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from error
    if not outputs.as_json:
        print(PRELIMINARY_NOTICE)
