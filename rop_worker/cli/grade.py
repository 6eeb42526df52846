"""`rop grade`."""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from rop_clinical import PRELIMINARY_NOTICE, ExamResult, Grade, eye_name, image_severity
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
    from rop_worker.local_exams import ExamsSoFar, grade_exams, group_into_exams, report_exam
    from rop_worker.pipeline.grade.supervisor import Supervisor
    from rop_worker.settings import load_settings
    from rop_worker.site import Site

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
                print(json.dumps(result) if as_json else _describe(report.exam, result), flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from error
    if not as_json:
        print(PRELIMINARY_NOTICE)


def _describe(exam: ExamResult, result: dict[str, Any]) -> str:
    pdf = result.get("report")
    lines = [f"{exam.priority.upper()}: {exam.advice}", *(f"  - {reason.text}" for reason in exam.reasons)]
    lines += [f"  - Worse: {line}" for line in result["worsening"]] + [f"  - {flag}" for flag in result["flags"]]
    for eye in exam.eyes:
        grades: dict[str, Grade[Any]] = {"severity": eye.severity, "stage": eye.stage, "plus": eye.plus}
        grades |= {"zone": eye.zone} if eye.shows_rop else {}
        lines.append(f"{eye_name(eye.laterality)}: " + ", ".join(f"{name} {_word(g)}" for name, g in grades.items()))
        for image in eye.images:
            if image.refusal:
                verdict = f"not graded. {image.refusal.text}"
            else:
                severity = image_severity(image).estimate or "not clear"
                verdict = f"{severity}, ROP probability {image.rop_probability:.2f}"
            lines.append(f"  {image.source}: {verdict}")
    return "\n".join([*lines, *([f"Report: {pdf}"] if pdf else []), ""])


def _word(grade: Grade[Any]) -> str:
    if grade.estimate is not None:
        return str(grade.estimate)
    return "one of " + "/".join(map(str, grade.ordered)) if grade.assessed else "not assessed"
