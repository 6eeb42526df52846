"""A model bundle on disk: `card.json` and `model.safetensors`."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from rop_worker.grading.bundle.card import FORMAT_VERSION, Card
from rop_worker.grading.format1.conversion import convert
from rop_worker.text.errors import UserError

SHIPPED = Path(__file__).parents[1] / "bundles" / "default"
CARD = "card.json"
WEIGHTS = "model.safetensors"

W = TypeVar("W")


def read_card(folder: Path | None) -> Card:
    """Return a bundle's card, or the shipped bundle's for None. Raises UserError unless card and weights are intact."""
    folder = folder or SHIPPED
    try:
        card = _parse_card(folder)
        intact = sha256(folder / WEIGHTS) == card.weights_sha256
    except OSError as error:
        raise UserError(f"model bundle {folder} cannot be read: {error.strerror}: {error.filename}") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UserError(f"model bundle {folder} is damaged: {CARD}: {place}: {first['msg']}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"model bundle {folder} is damaged: {CARD} is not a card of format 1: {error}") from error
    except ValueError as error:
        raise UserError(f"model bundle {folder} is damaged: {CARD} is not JSON") from error
    if not intact:
        raise UserError(f"model bundle {folder} is damaged: {WEIGHTS} does not match the checksum in {CARD}")
    return card


def _parse_card(folder: Path) -> Card:
    fields = json.loads((folder / CARD).read_bytes())
    version = None
    if isinstance(fields, dict):
        version = fields.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(f"model bundle {folder} has format {version}, which needs a newer rop-worker")
    if version == 1:
        fields = convert(fields)
    return Card.model_validate(fields)


def weights_under(network: str, weights: Mapping[str, W]) -> dict[str, W]:
    """Return the weights of one of a bundle's networks, by their names within it."""
    prefix = f"{network}."
    return {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}


def sha256(path: Path) -> str:
    """Return a file's SHA-256 checksum, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
