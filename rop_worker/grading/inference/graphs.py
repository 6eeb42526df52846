"""The ONNX graph of a bundle's grading network, which is exported once and then found in the cache.

A graph's file is named for all that it was made from, this release's code included, and for its own checksum. So one
that is out of date or damaged is never used.
"""

import hashlib
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from rop_worker.grading.bundle.card import Card, NetworkCard
from rop_worker.grading.bundle.fetch import backbone_path, cache_folder
from rop_worker.grading.bundle.folder import SHIPPED, sha256
from rop_worker.text.errors import describe

_GRADING = Path(__file__).parents[1]
_SOURCES = (*sorted(_GRADING.glob("networks/*.py")), _GRADING / "inference" / "export.py")
EXPORT_SECONDS = 200


class NotExported(Exception):
    """There is no graph, for the reason in the message. Torch can still run the network."""


def can_be_exported(card: Card) -> bool:
    """Whether a graph can hold all of a bundle's networks."""
    return isinstance(card.network, NetworkCard) and not (card.classifier or card.detector)


def graph_path(card: Card, folder: Path | None) -> Path:
    """Return the verified graph, from the bundle's own folder or the cache, and export it first if need be.

    Raises NotExported, or UserError if that needs a backbone which has not been fetched.
    """
    folder = folder or SHIPPED
    origin = origin_of(card)
    graph = _find(origin, folder)
    if graph is None:
        backbone_path(card.backbone, folder)  # Without the backbone, this says so before the slow export starts.
        _export(origin, folder)
        graph = _find(origin, folder)
    if graph is None:
        raise NotExported("the export left no graph")
    return graph


def _find(origin: str, folder: Path) -> Path | None:
    for place in (folder, cache_folder()):
        for path in place.glob(f"network-{origin}-*.onnx"):
            with suppress(OSError):  # It may be another user's.
                if path.name == file_name(origin, path):
                    return path
    return None


def _export(origin: str, folder: Path) -> None:
    """Export the graph in a process of its own, since one that has loaded torch never gives that memory back."""
    command = [sys.executable, "-P", "-m", f"{__package__}.export", str(folder), origin]
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=cache_folder()).close()
        subprocess.run(command, capture_output=True, text=True, check=True, timeout=EXPORT_SECONDS)
    except OSError as error:
        raise NotExported(f"{cache_folder()} cannot be written: {describe(error)}") from error
    except subprocess.CalledProcessError as error:
        last_lines = error.stderr.strip().splitlines()[-1:]
        raise NotExported(" ".join(["the export failed:", *last_lines])) from error
    except subprocess.TimeoutExpired as error:
        raise NotExported(f"the export took over {EXPORT_SECONDS} s") from error


def origin_of(card: Card) -> str:
    """Return a digest of the weights, the network's shape, and the code that builds and exports it."""
    described = card.model_dump_json(include={"weights_sha256", "backbone", "preprocessing", "network"})
    digest = hashlib.sha256(described.encode())
    for source in _SOURCES:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def file_name(origin: str, graph: Path) -> str:
    """Return the name that a graph with this content must have."""
    return f"network-{origin}-{sha256(graph)[:16]}.onnx"
