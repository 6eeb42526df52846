"""Writing a trained network as a bundle, together with what it keeps of the base bundle."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from rop_worker.files.atomic import replacing
from rop_worker.grading.bundle.card import FORMAT_VERSION, Card
from rop_worker.grading.bundle.folder import CARD, WEIGHTS, sha256
from rop_worker.training.cross_validation import Trained
from rop_worker.training.files import in_half_precision, save_tensors
from rop_worker.training.learner import AnyLearner
from rop_worker.training.photos import Photo
from rop_worker.training.recipe import Recipe

_PUBLISHED_NETWORKS = ("classifier", "detector")


@dataclass(frozen=True)
class BundleWriter:
    """Writes the bundles of one run: one for each tested fold, and the final one."""

    name: str  # The start of each bundle's version.
    credit: str
    recipe: Recipe
    learner: AnyLearner
    base_card: Card
    base_weights: Mapping[str, Tensor]

    def write(self, out: Path, trained: Trained, photos: Sequence[Photo], figures: Mapping[str, Any]) -> Card:
        """Write a bundle whose card says that it was trained on `photos`. Return the card."""
        base = self.base_card
        run = {
            "credit": self.credit,
            "photographs": len(photos),
            "patients": len({photo.row.patient for photo in photos}),
            "recipe": self._recipe_for_card(),
            **asdict(trained.history),
        }
        fields = dict(base) | self.learner.card_fields(trained.calibration, base)
        fields["site_point"] = None  # It was chosen for the base's probabilities.
        fields["data"] = base.data | _identities(photos, base.data) | {self.recipe.network: run}
        fields["figures"] = base.figures | {self.recipe.network: figures}

        out.mkdir(exist_ok=True)
        with replacing(out / CARD) as new_card, replacing(out / WEIGHTS) as new_weights:
            save_tensors(new_weights, self._weights(trained))
            fields |= {"format_version": FORMAT_VERSION, "version": "", "weights_sha256": sha256(new_weights)}
            card = _with_version(Card.model_validate(fields), self.name)
            new_card.write_text(card.model_dump_json(indent=1, exclude_none=True) + "\n", encoding="utf-8")
        return card

    def _recipe_for_card(self) -> dict[str, Any]:
        """Return the recipe, with the checksum of the starting weights in place of their path."""
        settings = self.recipe.model_dump(exclude={"weights"})
        return settings | {"starting_weights_sha256": self.learner.starting_sha256}

    def _weights(self, trained: Trained) -> dict[str, Tensor]:
        weights = {name: weight for name, weight in self.base_weights.items() if self._is_kept(name)}
        for name, weight in in_half_precision(trained.weights).items():
            weights[f"{self.learner.name}.{name}"] = weight
        return weights

    def _is_kept(self, weight_name: str) -> bool:
        """Whether a weight of the base stays. A new grading network replaces all but the classifier and detector."""
        network = weight_name.split(".")[0]
        if self.learner.name in _PUBLISHED_NETWORKS:
            return network != self.learner.name
        return network in _PUBLISHED_NETWORKS


def _identities(photos: Sequence[Photo], base_data: Mapping[str, Any]) -> dict[str, list[str]]:
    """List the checksums and fingerprints by which `rop evaluate` recognises these photographs and the base's."""
    checksums = {photo.sha256 for photo in photos}
    checksums.update(base_data.get("sha256", ()))
    fingerprints = {f"{photo.fingerprint:064x}" for photo in photos if photo.fingerprint is not None}
    fingerprints.update(base_data.get("fingerprints", ()))
    return {"sha256": sorted(checksums), "fingerprints": sorted(fingerprints)}


def _with_version(card: Card, name: str) -> Card:
    """Give the card a version that changes with the weights, and with anything else that decides a grade."""
    deciding = json.dumps(card.model_dump(mode="json", exclude={"data", "figures"}), sort_keys=True)
    checksum = hashlib.sha256(deciding.encode()).hexdigest()
    return card.model_copy(update={"version": f"{name}-{checksum[:8]}"})
