"""What `rop evaluate` does with a manifest."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from rop_worker.config.settings import Settings
from rop_worker.datasets.groups import pick
from rop_worker.datasets.labels import SCALES
from rop_worker.datasets.manifest import manifest_file, read_manifest
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity.duplicates import IdentifiedRow
from rop_worker.datasets.splits import check_split
from rop_worker.evaluation import bundle_run
from rop_worker.evaluation.bundle_run import Graded, Track
from rop_worker.evaluation.matching import line_list, refuse_repeats
from rop_worker.evaluation.measure import Options, compact, evaluate, in_order
from rop_worker.evaluation.page import write_evaluation
from rop_worker.evaluation.predictions import Prediction, read_predictions, write_predictions
from rop_worker.evaluation.sites import plus_cut_offs, site_point
from rop_worker.evaluation.sites.plus_cut_offs import PlusCase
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
        rows, about_rows = _test_set(listed, job)
    else:
        rows = [row for row in listed if not row.held_out]
        about_rows = []
        if len(rows) < len(listed):
            about_rows.append("The held-out rows have no predictions, so the other rows are the test set.")
    predictions = in_order(rows, given)
    options = replace(job.options, model=path.name, notes=[*about_rows, *notes])
    result = evaluate(rows, predictions, options)
    if job.sensitivity:
        point = site_point.choose_point(rows, predictions, _level_of_sensitivity(rows, job), job.sensitivity)
        by_probability = [
            Prediction(p.image, p.frame, p.gradable, p.refusal, rop_probability=p.rop_probability) for p in predictions
        ]
        result["operating_point"] = _at_point(point, rows, by_probability, options)
    write_evaluation(job.out, result, rows)
    return result


@dataclass(frozen=True)
class _GradedSet:
    """The test set, once a bundle has graded it."""

    card: Card
    rows: Sequence[ManifestRow]
    digests: Sequence[str]  # Of the photographs that could be decoded.
    graded: dict[int, Graded]  # By line.
    predictions: Sequence[Prediction]


def evaluate_bundle(job: EvaluationRequest, settings: Settings, track: Track) -> Json:
    """Grade the test set with a bundle, and evaluate it. A request that cannot succeed is refused before grading."""
    card = read_card(settings.model)
    listed = read_manifest(job.manifest)
    rows, notes = _test_set(listed, job)
    _check_request(job, settings, rows)
    plus_cases = plus_cut_offs.labelled_cases(rows, card) if job.fit_plus else []
    _make_folders(job, settings)
    photographs = bundle_run.identify_rows(rows, track)
    bundle_run.refuse_training_images(card, photographs)
    notes += _notes_on_photographs(card, rows, photographs)

    graded = bundle_run.grade_rows(settings, rows, track)
    predictions = bundle_run.predictions_of(rows, graded, settings.min_views)
    write_predictions(job.out / PREDICTIONS, predictions, listed)
    options = replace(job.options, model=f"{card.version}, {settings.operating_point}", notes=notes)
    result = evaluate(rows, predictions, options)
    write_evaluation(job.out, result, rows)  # Kept even if no point can be chosen.

    test = _GradedSet(card, rows, [photograph.digest for photograph in photographs], graded, predictions)
    if job.sensitivity:
        point = site_point.choose_point(rows, predictions, _level_of_sensitivity(rows, job), job.sensitivity, card)
        result["operating_point"] = _try_point(job, settings, test, point, track)
        write_evaluation(job.out, result, rows)
    if job.fit_plus:
        result["plus_cut_offs"] = _fit_plus(job, settings, test, plus_cases)
        write_evaluation(job.out, result, rows)
    return result


def _check_request(job: EvaluationRequest, settings: Settings, rows: Sequence[ManifestRow]) -> None:
    if manifest_file(job.manifest).resolve() == (job.out / PREDICTIONS).resolve():
        raise UserError(f"the model's {PREDICTIONS} would overwrite the manifest; name another folder with --out")
    refuse_repeats(rows)
    names = (*SCALES, "plus_score", "gradable")
    has_labels = any(_is_labelled(rows, level, name) for level, name in product(Level, names))
    if not has_labels and not any(row.masks or row.boxes for row in rows):
        raise UserError(f"{job.manifest} has no labels to compare the model with")
    if job.sensitivity:
        if settings.operating_point is not OperatingPoint.BALANCED:
            raise UserError("a site's point takes the place of `balanced`, so choose it at that operating point")
        site_point.labelled_units(rows, _level_of_sensitivity(rows, job), job.sensitivity)


def _make_folders(job: EvaluationRequest, settings: Settings) -> None:
    if job.save_to:
        if job.save_to.exists() or job.save_to.resolve() in (job.out.resolve(), *job.out.resolve().parents):
            raise UserError(f"{job.save_to} exists already, or would hold --out; name a new folder for the bundle")
        if job.save_to.resolve().is_relative_to((settings.model or SHIPPED).resolve()):
            raise UserError(f"{job.save_to} is inside the bundle that it would copy")
        job.save_to.parent.mkdir(parents=True, exist_ok=True)
    job.out.mkdir(parents=True, exist_ok=True)


def _notes_on_photographs(card: Card, rows: Sequence[ManifestRow], photographs: Sequence[IdentifiedRow]) -> list[str]:
    notes = []
    undecodable = sorted({row.line for row in rows} - {photograph.row.line for photograph in photographs})
    if undecodable:
        notes.append(f"Counted as ungradable, since they cannot be decoded: the manifest's {line_list(undecodable)}.")
    digests = {photograph.digest for photograph in photographs}
    for key, chosen in _TUNED.items():
        tuned = len(digests & set(card.data.get(key, ())))
        if tuned:
            notes.append(f"The model's {chosen} on {tuned} of these photographs: expect less elsewhere.")
    if not card.data.get("fingerprints"):
        notes.append("The model's card has no fingerprints, so a changed copy of a training photograph goes unnoticed.")
    return notes


def _fit_plus(job: EvaluationRequest, settings: Settings, test: _GradedSet, cases: Sequence[PlusCase]) -> Json:
    """Fit the cut-offs for plus and return their figures. With `--save-to`, save a bundle that has them."""
    cut_offs, figures = plus_cut_offs.fit_cut_offs(cases, test.graded, test.card)
    if not job.save_to:
        return figures
    card = site_point.with_plus_cut_offs(test.card, cut_offs, test.digests)
    with replacing(job.save_to) as draft:
        site_point.copy_bundle(settings.model or SHIPPED, card, draft)
        _finish_bundle(draft, card, {"site_plus": figures})
    return figures | {"saved_as": card.version}


def _finish_bundle(draft: Path, card: Card, figures: Json) -> None:
    """Add the figures to the card of a bundle that is being written, and put all its files on disk."""
    site_point.write_card(draft, card.model_copy(update={"figures": card.figures | figures}))
    for file in draft.iterdir():
        sync(file)


def _try_point(job: EvaluationRequest, settings: Settings, test: _GradedSet, point: SitePoint, track: Track) -> Json:
    """Return the figures of a bundle with the new point, which grades again each photograph that may change.

    With `--save-to`, that bundle is saved once its figures are known.
    """
    card = site_point.with_point(test.card, point, test.digests)
    may_change = []
    for row, prediction in zip(test.rows, test.predictions, strict=True):
        if site_point.may_change(prediction, test.card, point):
            may_change.append(row)

    folder = replacing(job.save_to) if job.save_to else tempfile.TemporaryDirectory()
    with folder as scratch:
        draft = Path(scratch)
        site_point.copy_bundle(settings.model or SHIPPED, card, draft)
        again = bundle_run.grade_rows(settings.model_copy(update={"model": draft}), may_change, track)
        # The maps are of whole exams, and a threshold moves no vessel.
        again = {line: replace(image, joined=test.graded[line].joined) for line, image in again.items()}
        predictions = bundle_run.predictions_of(test.rows, test.graded | again, settings.min_views)
        figures = _at_point(point, test.rows, predictions, job.options)
        if job.save_to:
            _finish_bundle(draft, card, {"site_point": figures})
            figures["saved_as"] = card.version

    earlier = min(site_point.thresholds_of(test.card))
    if earlier < point.normal_below:
        figures["raised_from"] = earlier
    return figures


def _at_point(
    point: SitePoint, rows: Sequence[ManifestRow], predictions: Sequence[Prediction], options: Options
) -> Json:
    """Return the point, with the figures for ROP and for priority that it gives at each level."""
    plain = [replace(row, readers={}, site="", camera="") for row in rows]
    levels = compact(evaluate(plain, predictions, replace(options, threshold=point.normal_below)))["levels"]
    kept = {}
    for level, figures in levels.items():
        kept[level] = {name: figures[name] for name in ("rop", "priority") if name in figures}
    return point.model_dump() | {"levels": kept}


def _test_set(rows: list[ManifestRow], job: EvaluationRequest) -> tuple[list[ManifestRow], list[str]]:
    """Return the held-out rows, or all rows if none is held out or `--all` was given. Also return any note on that."""
    held_out = [row for row in rows if row.held_out]
    if job.every_row or len(held_out) in (0, len(rows)):
        return rows, []
    notes = [f"The test set is the manifest's {len(held_out)} held-out rows, of {len(rows)}."]
    check_split(replace(row, fold=None) for row in rows)  # The folds are no concern of a test.
    return held_out, notes


def _level_of_sensitivity(rows: Sequence[ManifestRow], job: EvaluationRequest) -> Level:
    """Return the level that was asked for, or else the highest at which ROP is labelled."""
    if job.level:
        return job.level
    for level in reversed(Level):
        if _is_labelled(rows, level, "rop"):
            return level
    return Level.PATIENT


def _is_labelled(rows: Sequence[ManifestRow], level: Level, name: str) -> bool:
    return any(getattr(truth_of(pick(rows, unit), level), name) is not None for unit in units_of(rows, level))
