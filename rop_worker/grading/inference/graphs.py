"""The ONNX graph of a bundle's grading network, which is exported once and then found in the cache.

A graph's file is named for all that it was made from, this release's code included, and for its own checksum. So one
that is out of date or damaged is never used.
"""

import hashlib
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rop_worker.errors import describe
from rop_worker.files import put_in_place, sync
from rop_worker.grading.bundle.card import Card, NetworkCard
from rop_worker.grading.bundle.fetch import backbone_path, cache_folder
from rop_worker.grading.bundle.folder import SHIPPED, sha256

_GRADING = Path(__file__).parents[1]
_SOURCES = (*sorted(_GRADING.glob("networks/*.py")), _GRADING / "inference" / "export.py")
_EXPORT_SECONDS = 200


class NotExported(Exception):
    """Why there is no graph. Torch can still run the network."""


def can_be_exported(card: Card) -> bool:
    """Whether a graph can hold all of a bundle's networks."""
    return isinstance(card.network, NetworkCard) and not (card.classifier or card.detector)


def graph_path(card: Card, folder: Path | None) -> Path:
    """The verified graph, from the bundle's own folder or the cache. It is exported first if need be.

    Raises NotExported, or UserError if that needs a backbone which has not been fetched.
    """
    origin = origin_of(card)
    for place in (folder or SHIPPED, cache_folder()):
        for path in place.glob(f"network-{origin}-*.onnx"):
            with suppress(OSError):  # It may be another user's.
                if path.name == _file_name(origin, path):
                    return path
    backbone_path(card.backbone, folder)
    try:
        return _export(origin, folder or SHIPPED)
    except OSError as error:
        raise NotExported(f"{cache_folder()} cannot be written: {describe(error)}") from error
    except subprocess.CalledProcessError as error:
        last_lines = error.stderr.strip().splitlines()[-1:]
        raise NotExported(" ".join(["the export failed:", *last_lines])) from error
    except subprocess.TimeoutExpired as error:
        raise NotExported(f"the export took over {_EXPORT_SECONDS} s") from error


def _export(origin: str, folder: Path) -> Path:
    """The export runs in a process of its own, since one that has loaded torch never gives that memory back."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache_folder(), prefix=".partial-") as scratch:
        draft = Path(scratch, "network.onnx")
        command = [sys.executable, "-P", "-m", f"{__package__}.export", str(folder), origin, str(draft)]
        subprocess.run(command, capture_output=True, text=True, check=True, timeout=_EXPORT_SECONDS)
        target = cache_folder() / _file_name(origin, draft)
        sync(draft)
        put_in_place(draft, target)
    return target


def origin_of(card: Card) -> str:
    """A digest of the weights, the network's shape, and the code that builds and exports it."""
    described = card.model_dump_json(include={"weights_sha256", "backbone", "preprocessing", "network"})
    digest = hashlib.sha256(described.encode())
    for source in _SOURCES:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _file_name(origin: str, graph: Path) -> str:
    return f"network-{origin}-{sha256(graph)[:16]}.onnx"
