"""`rop train` from end to end: cross-validate, choose thresholds, train on everything, write the bundle."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from rich.progress import Progress
from safetensors.torch import save_file

from rop_worker.errors import UserError
from rop_worker.grading.backbone import Backbone
from rop_worker.grading.bundle import CARD, WEIGHTS, sha256
from rop_worker.grading.card import FORMAT_VERSION, BackbonePin, Calibration, Card
from rop_worker.grading.device import choose_device
from rop_worker.grading.fetch import fetch_pinned
from rop_worker.grading.grader import PREPROCESSING
from rop_worker.grading.heads import Heads
from rop_worker.grading.judgement import ASSESSES
from rop_worker.grading.photographs import find_files
from rop_worker.grading.segmenter import MASKS, Segmenter
from rop_worker.training.calibration import calibrate
from rop_worker.training.descriptions import Descriptions, Variant
from rop_worker.training.figures import figures, share
from rop_worker.training.fit_heads import fit_heads
from rop_worker.training.folds import segmenter_without
from rop_worker.training.manifest import Row, read_manifest
from rop_worker.training.model_labels import landmark, stages
from rop_worker.training.observations import Observation, observe
from rop_worker.training.samples import prepare

BACKBONE = BackbonePin(
    architecture="vit_small_patch14_dinov2",
    repository="timm/vit_small_patch14_dinov2.lvd142m",
    sha256="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
)


@dataclass(frozen=True)
class Run:
    manifest: Path
    adults: Path  # A folder of adult photographs, which the model learns to refuse.
    out: Path
    work: Path
    name: str
    credit: str
    steps: int
    seed: int
    device: str


def train(run: Run, progress: Progress) -> Card:
    rows = read_manifest(run.manifest)
    _check_labels(rows, run.manifest)
    adult_files = find_files([run.adults])
    device = choose_device(run.device)
    samples = [prepare(row, run.work / "samples") for row in progress.track(rows, description="Preparing")]
    descriptions = Descriptions(Backbone(BACKBONE.architecture, fetch_pinned(BACKBONE), device), run.work / "described")
    for sample in progress.track(samples, description="Describing infants"):
        for variant in Variant:
            descriptions.of_sample(sample, variant)
    adults = list(filter(None, map(descriptions.of_file, progress.track(adult_files, description="Describing adults"))))

    folds = sorted({row.fold for row in rows})
    adult_folds = [folds[index % len(folds)] for index in range(len(adults))]

    def fit_without(fold: int | None) -> tuple[Segmenter, Heads]:
        task = progress.add_task("All folds" if fold is None else f"Without fold {fold}", total=run.steps)
        segmenter = segmenter_without(
            fold,
            samples,
            work=run.work,
            steps=run.steps,
            seed=run.seed,
            device=device,
            on_step=lambda _: progress.advance(task),
        )
        progress.update(task, completed=run.steps)
        others = [adult.pooled for adult, its_fold in zip(adults, adult_folds, strict=True) if its_fold != fold]
        return segmenter, fit_heads([s for s in samples if s.row.fold != fold], others, descriptions, run.seed)

    observations: list[Observation] = []
    adults_refused = []
    for fold in folds:
        segmenter, heads = fit_without(fold)
        for sample in samples:
            if sample.row.fold == fold:
                observations += observe(sample, segmenter, heads, descriptions)
        adults_refused += [heads.adult_score(a) > 0 for a, f in zip(adults, adult_folds, strict=True) if f == fold]
    measured = figures(observations) | {"adults_refused": share(adults_refused)}
    return _write_bundle(run, *fit_without(None), calibrate(observations), _describe(run, rows, len(adults)), measured)


def _check_labels(rows: Sequence[Row], manifest: Path) -> None:
    """Every fold's model needs every kind of label; say so before hours are spent."""
    kinds = {
        "rop=yes": {row.fold for row in rows if row.rop},
        "rop=no": {row.fold for row in rows if row.rop is False},
        "a fovea label": {row.fold for row in rows if landmark(row.image, "fovea").position},
        "a stage label": {row.fold for row in rows if stages(row.image)},
    } | {f"a {name} mask": {row.fold for row in rows if name in row.masks} for name in MASKS}
    for kind, folds in kinds.items():
        if len(folds) < 2:
            raise UserError(f"{manifest}: photographs with {kind} are needed in at least two folds")


def _describe(run: Run, rows: Sequence[Row], adults: int) -> dict[str, Any]:
    return {
        "credit": run.credit,
        "photographs": len(rows),
        "rop": sum(row.rop is True for row in rows),
        "normal": sum(row.rop is False for row in rows),
        "masks": {name: sum(name in row.masks for row in rows) for name in MASKS},
        "adult_photographs": adults,
        "steps": run.steps,
        "seed": run.seed,
        "sha256": sorted(sha256(row.image) for row in rows),
    }


def _write_bundle(
    run: Run,
    segmenter: Segmenter,
    heads: Heads,
    thresholds: Calibration,
    data: dict[str, Any],
    measured: dict[str, Any],
) -> Card:
    weights = {f"segmenter.{name}": weight.contiguous() for name, weight in segmenter.state_dict().items()}
    weights |= {f"heads.{name}": torch.from_numpy(head) for name, head in vars(heads).items()}
    run.out.mkdir(parents=True, exist_ok=True)
    save_file(weights, run.out / WEIGHTS)
    (run.out / WEIGHTS).chmod(0o644)
    checksum = sha256(run.out / WEIGHTS)
    card = Card(
        format_version=FORMAT_VERSION,
        version=f"{run.name}-{checksum[:8]}",
        weights_sha256=checksum,
        backbone=BACKBONE,
        preprocessing=PREPROCESSING,
        assesses=ASSESSES,
        thresholds=thresholds,
        data=data,
        figures=measured,
    )
    (run.out / CARD).write_text(card.model_dump_json(indent=1) + "\n")
    return card
