"""Writing a trained model as a bundle."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from rop_worker.grading.bundle.card import FORMAT_VERSION, Card
from rop_worker.grading.bundle.folder import CARD, WEIGHTS, sha256
from rop_worker.training.files import save_tensors
from rop_worker.training.job import Job
from rop_worker.training.photos import Photo


def trained_on(photos: Sequence[Photo], earlier: Mapping[str, Any]) -> dict[str, list[str]]:
    """What lets `rop evaluate` recognise these photographs, and those that the base model trained on."""
    ours = {
        "sha256": {photo.sha256 for photo in photos},
        "fingerprints": {f"{photo.fingerprint:064x}" for photo in photos if photo.fingerprint is not None},
    }
    return {kind: sorted({*marks, *earlier.get(kind, ())}) for kind, marks in ours.items()}


def write_bundle(job: Job, weights: Mapping[str, Tensor], fields: Mapping[str, Any]) -> Card:
    """`fields` are the card's. The version changes with the weights and with anything else that decides a grade."""
    draft = job.out / ".draft"  # A bundle already there stays whole until both files are ready.
    save_tensors(draft / WEIGHTS, weights)
    own = {"format_version": FORMAT_VERSION, "version": "", "weights_sha256": sha256(draft / WEIGHTS)}
    card = Card.model_validate({**fields, **own})
    deciding = json.dumps(card.model_dump(mode="json", exclude={"data", "figures"}), sort_keys=True)
    card = card.model_copy(update={"version": f"{job.name}-{hashlib.sha256(deciding.encode()).hexdigest()[:8]}"})
    (draft / CARD).write_text(card.model_dump_json(indent=1, exclude_defaults=True) + "\n", encoding="utf-8")
    for name in (WEIGHTS, CARD):
        (draft / name).replace(job.out / name)
    draft.rmdir()
    return card
