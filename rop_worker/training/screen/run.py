"""Training the screen from end to end: cross-validate, choose thresholds, train on everything, write the bundle."""

from collections.abc import Sequence
from pathlib import Path

import torch
from rich.progress import Progress

from rop_worker.datasets.rows import Row
from rop_worker.errors import UserError
from rop_worker.grading.backbone import Backbone
from rop_worker.grading.bundle.card import BackbonePin, Card
from rop_worker.grading.bundle.fetch import fetch_pinned
from rop_worker.grading.device import choose_device
from rop_worker.grading.grader import PREPROCESSING
from rop_worker.grading.heads import Heads
from rop_worker.grading.judgement import ASSESSES
from rop_worker.grading.results import MASKS
from rop_worker.grading.segmenter import Segmenter
from rop_worker.photographs import find_files
from rop_worker.training.bundling import trained_on, write_bundle
from rop_worker.training.job import Job
from rop_worker.training.photos import read_photos
from rop_worker.training.recipe import ScreenRecipe
from rop_worker.training.screen.calibration import calibrate
from rop_worker.training.screen.checks import share
from rop_worker.training.screen.descriptions import Descriptions, Variant
from rop_worker.training.screen.figures import figures
from rop_worker.training.screen.fit_heads import fit_heads
from rop_worker.training.screen.folds import segmenter_without
from rop_worker.training.screen.model_labels import landmark, stages
from rop_worker.training.screen.observations import Observation, observe
from rop_worker.training.screen.samples import prepare

BACKBONE = BackbonePin(
    architecture="vit_small_patch14_dinov2",
    repository="timm/vit_small_patch14_dinov2.lvd142m",
    sha256="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
)


def train_screen(job: Job, recipe: ScreenRecipe, listed: Sequence[Row], progress: Progress) -> Card:
    if job.adults is None:
        raise UserError("the screen learns to refuse adults' photographs: name a folder of them with --adults")
    rows = [row for row in listed if not row.held_out]
    _check_labels(rows, job.manifest)
    photos = read_photos(listed, progress)
    adult_files = find_files([job.adults])
    device = choose_device(job.device)
    samples = [prepare(row, job.work / "samples") for row in progress.track(rows, description="Preparing")]
    descriptions = Descriptions(Backbone(BACKBONE.architecture, fetch_pinned(BACKBONE), device), job.work / "described")
    for sample in progress.track(samples, description="Describing infants"):
        for variant in Variant:
            descriptions.of_sample(sample, variant)
    adults = list(filter(None, map(descriptions.of_file, progress.track(adult_files, description="Describing adults"))))

    folds = sorted({row.fold or 0 for row in rows})
    adult_folds = [folds[index % len(folds)] for index in range(len(adults))]

    def fit_without(fold: int | None) -> tuple[Segmenter, Heads]:
        task = progress.add_task("All folds" if fold is None else f"Without fold {fold}", total=recipe.steps)
        segmenter = segmenter_without(
            fold,
            samples,
            work=job.work,
            steps=recipe.steps,
            seed=recipe.seed,
            device=device,
            on_step=lambda _: progress.advance(task),
        )
        progress.update(task, completed=recipe.steps)
        others = [adult.pooled for adult, its_fold in zip(adults, adult_folds, strict=True) if its_fold != fold]
        return segmenter, fit_heads([s for s in samples if s.row.fold != fold], others, descriptions, recipe.seed)

    observations: list[Observation] = []
    adults_refused = []
    for fold in folds:
        segmenter, heads = fit_without(fold)
        for sample in samples:
            if sample.row.fold == fold:
                observations += observe(sample, segmenter, heads, descriptions)
        adults_refused += [heads.adult_score(a) > 0 for a, f in zip(adults, adult_folds, strict=True) if f == fold]
    measured = figures(observations, job.work / recipe.network) | {"adults_refused": share(adults_refused)}

    segmenter, heads = fit_without(None)
    weights = {f"segmenter.{name}": weight for name, weight in segmenter.state_dict().items()}
    weights |= {f"heads.{name}": torch.from_numpy(head) for name, head in vars(heads).items()}
    data = {
        "credit": job.credit,
        "photographs": len(rows),
        "rop": sum(row.labels.rop is True for row in rows),
        "normal": sum(row.labels.rop is False for row in rows),
        "masks": {name: sum(name in row.masks for row in rows) for name in MASKS},
        "adult_photographs": len(adults),
        "steps": recipe.steps,
        "seed": recipe.seed,
    }
    card = {
        "backbone": BACKBONE,
        "preprocessing": PREPROCESSING,
        "assesses": ASSESSES,
        "thresholds": calibrate(observations),
        "data": {"screen": data} | trained_on(photos, {}),
        "figures": {"screen": measured},
    }
    return write_bundle(job, weights, card)


def _check_labels(rows: Sequence[Row], manifest: Path) -> None:
    """Every fold's model needs every kind of label; say so before hours are spent."""
    kinds = {
        "rop=yes": {row.fold for row in rows if row.labels.rop},
        "rop=no": {row.fold for row in rows if row.labels.rop is False},
        "a fovea label": {row.fold for row in rows if landmark(row.image, "fovea").position},
        "a stage label": {row.fold for row in rows if stages(row.image)},
    } | {f"a {name} mask": {row.fold for row in rows if name in row.masks} for name in MASKS}
    for kind, folds in kinds.items():
        if len(folds) < 2:
            raise UserError(f"{manifest}: photographs with {kind} are needed in at least two folds")
