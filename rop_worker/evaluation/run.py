"""What `rop evaluate` does with a manifest."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rop_worker.config.settings import Settings
from rop_worker.datasets.labels import SCALES
from rop_worker.datasets.manifest import manifest_file, read_manifest
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.splits import check_split
from rop_worker.evaluation import bundle_run
from rop_worker.evaluation.bundle_run import Graded, Track
from rop_worker.evaluation.matching import line_list, refuse_repeats
from rop_worker.evaluation.measure import Options, compact, evaluate, in_order
from rop_worker.evaluation.page import write_evaluation
from rop_worker.evaluation.predictions import Prediction, read_predictions, write_predictions
from rop_worker.evaluation.sites import plus_cut_offs, site_point
from rop_worker.evaluation.statistics.intervals import Json
from rop_worker.evaluation.units import Level, truth_of, units_of
from rop_worker.files.atomic import replacing, sync
from rop_worker.grading.bundle.card import Card, SitePoint
from rop_worker.grading.bundle.folder import SHIPPED, read_card
from rop_worker.grading.results import OperatingPoint
from rop_worker.text.errors import UserError

PREDICTIONS = "predictions.csv"
# Where a card lists the photographs that a site has tuned it on.
_TUNED = {"site_point_sha256": "operating point was chosen", "site_plus_sha256": "cut-offs for plus were fitted"}


@dataclass(frozen=True)
class EvaluationRequest:
    """What the command was asked for."""

    manifest: Path
    out: Path
    options: Options
    every_row: bool = False  # Not only the held-out ones.
    sensitivity: float | None = None
    level: Level | None = None  # Of the wanted sensitivity. None is the highest that is labelled.
    save_to: Path | None = None
    fit_plus: bool = False


def evaluate_file(job: EvaluationRequest, path: Path) -> Json:
    """Evaluate a CSV of predictions. The photographs need not be at hand."""
    listed = read_manifest(job.manifest, require_files=False)
    is_manifest = path.resolve() == manifest_file(job.manifest).resolve()
    given, notes = read_predictions(path, listed, is_manifest=is_manifest)
    predicted = {(prediction.image, prediction.frame) for prediction in given}
    if any(row.held_out and (row.image, row.frame) in predicted for row in listed) or not given:
        rows, said = _test_set(listed, job)
    else:
        rows = [row for row in listed if not row.held_out]
        said = ["The held-out rows have no predictions, so the other rows are the test set."] * (
            len(rows) < len(listed)
        )
    predictions = in_order(rows, given)
    options = replace(job.options, model=path.name, notes=[*said, *notes])
    result = evaluate(rows, predictions, options)
    if job.sensitivity:
        point = site_point.choose_point(rows, predictions, _level(rows, job), job.sensitivity)
        by_probability = [
            Prediction(p.image, p.frame, p.gradable, p.refusal, rop_probability=p.rop_probability) for p in predictions
        ]
        result["operating_point"] = _at_point(point, rows, by_probability, options)
    write_evaluation(job.out, result, rows)
    return result


def evaluate_bundle(job: EvaluationRequest, settings: Settings, track: Track) -> Json:
    """Grade the test set with a bundle, and evaluate it. Any refusal comes before the grading."""
    card = read_card(settings.model)
    listed = read_manifest(job.manifest)
    rows, notes = _test_set(listed, job)
    if manifest_file(job.manifest).resolve() == (job.out / PREDICTIONS).resolve():
        raise UserError(f"the model's {PREDICTIONS} would overwrite the manifest; name another folder with --out")
    refuse_repeats(rows)
    if not any(
        _labelled(rows, level, name) for level in Level for name in (*SCALES, "plus_score", "gradable")
    ) and not any(row.masks or row.boxes for row in rows):
        raise UserError(f"{job.manifest} has no labels to compare the model with")
    if job.sensitivity:
        if settings.operating_point is not OperatingPoint.BALANCED:
            raise UserError("a site's point takes the place of `balanced`, so choose it at that operating point")
        site_point.labelled_units(rows, _level(rows, job), job.sensitivity)
    plus_cases = plus_cut_offs.labelled_cases(rows, card) if job.fit_plus else []
    if job.save_to:
        if job.save_to.exists() or job.save_to.resolve() in (job.out.resolve(), *job.out.resolve().parents):
            raise UserError(f"{job.save_to} exists already, or would hold --out; name a new folder for the bundle")
        if job.save_to.resolve().is_relative_to((settings.model or SHIPPED).resolve()):
            raise UserError(f"{job.save_to} is inside the bundle that it would copy")
        job.save_to.parent.mkdir(parents=True, exist_ok=True)
    job.out.mkdir(parents=True, exist_ok=True)
    photographs = bundle_run.identify_rows(rows, track)
    bundle_run.refuse_training_images(card, photographs)

    digests = [photograph.digest for photograph in photographs]
    if undecodable := sorted({row.line for row in rows} - {photograph.row.line for photograph in photographs}):
        notes.append(f"Counted as ungradable, since they cannot be decoded: the manifest's {line_list(undecodable)}.")
    for key, chosen in _TUNED.items():
        tuned = len(set(digests) & set(card.data.get(key, ())))
        if tuned:
            notes.append(f"The model's {chosen} on {tuned} of these photographs: expect less elsewhere.")
    if not card.data.get("fingerprints"):
        notes.append("The model's card has no fingerprints, so a changed copy of a training photograph goes unnoticed.")
    graded = bundle_run.grade_rows(settings, rows, track)
    predictions = bundle_run.predictions_of(rows, graded, settings.min_views)
    write_predictions(job.out / PREDICTIONS, predictions, listed)
    options = replace(job.options, model=f"{card.version}, {settings.operating_point}", notes=notes)
    result = evaluate(rows, predictions, options)
    write_evaluation(job.out, result, rows)  # Kept even if no point can be chosen.
    if job.sensitivity:
        point = site_point.choose_point(rows, predictions, _level(rows, job), job.sensitivity, card)
        doubtful = [row for row, p in zip(rows, predictions, strict=True) if site_point.may_change(p, card, point)]
        new_card = site_point.with_point(card, point, digests)
        result["operating_point"] = _try_point(job, settings, new_card, point, rows, graded, doubtful, track)
        if (present := min(site_point.thresholds_of(card))) < point.normal_below:
            result["operating_point"]["raised_from"] = present
        write_evaluation(job.out, result, rows)
    if job.fit_plus:
        cut_offs, figures = plus_cut_offs.fit_cut_offs(plus_cases, graded, card)
        if job.save_to:
            new_card = site_point.with_plus_cut_offs(card, cut_offs, digests)
            with replacing(job.save_to) as draft:
                site_point.copy_bundle(settings.model or SHIPPED, new_card, draft)
                _finish_bundle(draft, new_card, {"site_plus": figures})
            figures |= {"saved_as": new_card.version}
        result["plus_cut_offs"] = figures
        write_evaluation(job.out, result, rows)
    return result


def _finish_bundle(draft: Path, card: Card, figures: Json) -> None:
    """Add the figures to the card of a bundle that is being written, and put all its files on disk."""
    site_point.write_card(draft, card.model_copy(update={"figures": card.figures | figures}))
    for file in draft.iterdir():
        sync(file)


def _try_point(
    job: EvaluationRequest,
    settings: Settings,
    card: Card,
    point: SitePoint,
    rows: Sequence[ManifestRow],
    graded: dict[int, Graded],
    doubtful: Sequence[ManifestRow],
    track: Track,
) -> Json:
    """What the new bundle itself does. It is saved only once that is known."""
    with replacing(job.save_to) if job.save_to else tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        site_point.copy_bundle(settings.model or SHIPPED, card, draft)
        again = bundle_run.grade_rows(settings.model_copy(update={"model": draft}), doubtful, track)
        # The maps are of whole exams, and a threshold moves no vessel.
        again = {line: replace(image, joined=graded[line].joined) for line, image in again.items()}
        predictions = bundle_run.predictions_of(rows, graded | again, settings.min_views)
        found = _at_point(point, rows, predictions, job.options)
        if job.save_to:
            _finish_bundle(draft, card, {"site_point": found})
            found |= {"saved_as": card.version}
    return found


def _at_point(
    point: SitePoint, rows: Sequence[ManifestRow], predictions: Sequence[Prediction], options: Options
) -> Json:
    plain = [replace(row, readers={}, site="", camera="") for row in rows]
    levels = compact(evaluate(plain, predictions, replace(options, threshold=point.normal_below)))["levels"]
    kept = {
        level: {name: found[name] for name in ("rop", "priority") if name in found} for level, found in levels.items()
    }
    return point.model_dump() | {"levels": kept}


def _test_set(rows: list[ManifestRow], job: EvaluationRequest) -> tuple[list[ManifestRow], list[str]]:
    held_out = [row for row in rows if row.held_out]
    if job.every_row or len(held_out) in (0, len(rows)):
        return rows, []
    notes = [f"The test set is the manifest's {len(held_out)} held-out rows, of {len(rows)}."]
    check_split(replace(row, fold=None) for row in rows)  # The folds are no concern of a test.
    return held_out, notes


def _level(rows: Sequence[ManifestRow], job: EvaluationRequest) -> Level:
    return job.level or next((level for level in reversed(Level) if _labelled(rows, level, "rop")), Level.PATIENT)


def _labelled(rows: Sequence[ManifestRow], level: Level, name: str) -> bool:
    return any(getattr(truth_of([rows[at] for at in unit], level), name) is not None for unit in units_of(rows, level))
