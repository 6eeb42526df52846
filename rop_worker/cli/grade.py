"""`rop grade`."""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from rop_clinical import (
    PRELIMINARY_NOTICE,
    ExamResult,
    EyeResult,
    Grade,
    ImageFindings,
    eye_name,
    image_severity,
    not_assessed_notice,
)
from rop_worker.cli.options import Config
from rop_worker.errors import UserError


def grade(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="DICOM, JPEG and PNG files, and folders.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write each exam's PDF and JSON here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each exam.")] = False,
    each: Annotated[bool, typer.Option("--each", help="Make every file its own exam.")] = False,
    masks: Annotated[Path | None, typer.Option(metavar="DIR", help="Write ridge, vessel and disc masks here.")] = None,
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="A model bundle.")] = None,
    config: Config = None,
) -> None:
    """Grade photographs on disk, with no PACS."""
    from reports import render_pdf, result_of
    from rop_worker.config.settings import load_settings
    from rop_worker.config.site import Site
    from rop_worker.local_exams import ExamsSoFar, grade_exams, group_into_exams, report_exam
    from rop_worker.pipeline.grade.supervisor import Supervisor

    settings = load_settings(config, model=model)
    site, so_far = Site.from_settings(settings), ExamsSoFar()
    try:
        exams = group_into_exams(paths, each=each)
        for folder in filter(None, (out, masks)):
            folder.mkdir(parents=True, exist_ok=True)
        with Supervisor.from_settings(settings) as supervisor:
            graded = grade_exams(exams, supervisor)
            for files in exams:
                with tempfile.TemporaryDirectory() as scratch:
                    report = report_exam(
                        files, graded, supervisor.version, settings, scratch=Path(scratch), masks=masks
                    )
                    report = site.apply(report) if each else so_far.add(site.apply(report))
                    result = result_of(report) | {"model": report.model_version}
                    if out:
                        pdf = out / f"{files[0].stem}.pdf"
                        pdf.write_bytes(render_pdf(report))
                        result["report"] = str(pdf)
                        pdf.with_suffix(".json").write_text(json.dumps(result) + "\n")
                print(json.dumps(result) if as_json else describe(report.exam, result), flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from error
    if not as_json:
        print(PRELIMINARY_NOTICE)


def describe(exam: ExamResult, result: dict[str, Any]) -> str:
    """The exam on a terminal. `result` is its JSON."""
    from rop_worker.terminal import printable

    pdf = result.get("report")
    notes = [reason.text for reason in exam.reasons] + [f"Worse: {line}" for line in result["worsening"]]
    notes += [*result["earlier_laser"], *result["later_exams"], *result["flags"]]
    lines = [f"{exam.priority.upper()}: {exam.advice}", *(f"  - {note}" for note in notes)]
    for eye in exam.eyes:
        lines.append(f"{eye_name(eye.laterality)}: {_eye(eye)}")
        lines += [f"  {image.source}: {_image(image)}" for image in eye.images]
    lines += [not_assessed_notice(exam), *([f"Report: {pdf}"] if pdf else []), ""]
    return "\n".join(map(printable, lines))


def _eye(eye: EyeResult) -> str:
    from reports import wording

    grades: dict[str, Grade[Any]] = {"severity": eye.severity, "stage": eye.stage, "plus": eye.plus}
    grades |= {"zone": eye.zone} if eye.shows_rop else {}
    words = ["treated, so not staged"] * eye.treated
    words += [f"{name} {_word(g)}" for name, g in grades.items() if g.assessed or name == "plus" or not eye.treated]
    for name, sign in {"aggressive ROP": eye.aggressive, "laser scars": eye.laser}.items():
        if sign.assessed:
            doubt = " (not excluded)" if wording.not_excluded(sign) else ""
            words.append(f"{name} {wording.verdict(sign).lower()}{doubt}")
    return ", ".join(words)


def _image(image: ImageFindings) -> str:
    from reports import wording

    if image.refusal:
        return f"not graded. {image.refusal.text}"
    words = [image_severity(image).estimate or ("treated eye" if image.after_laser else "not clear")]
    words += ["aggressive ROP"] * image.shows_aggressive + ["laser scars"] * image.shows_laser
    found = wording.after_laser(image)
    return ", ".join(filter(None, [*words, found[:1].lower() + found[1:], wording.rop_chance(image)]))


def _word(grade: Grade[Any]) -> str:
    if grade.estimate is not None:
        return str(grade.estimate)
    return "one of " + "/".join(map(str, grade.ordered)) if grade.assessed else "not assessed"
