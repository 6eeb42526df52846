"""The pretrained backbone, which is too large to ship: getting it once, and finding it afterwards."""

import os
import shutil
from pathlib import Path

from rop_worker.files.atomic import replacing
from rop_worker.grading.bundle.card import BackbonePin
from rop_worker.grading.bundle.folder import SHIPPED, WEIGHTS, read_card, sha256
from rop_worker.text.errors import UserError


def backbone_path(pin: BackbonePin, model_dir: Path | None) -> Path:
    """Return the verified backbone file, from the bundle's own folder or the cache. This never downloads it."""
    for folder in (model_dir or SHIPPED, cache_folder()):
        path = folder / _file_name(pin)
        if path.exists():
            if sha256(path) != pin.sha256:
                raise UserError(f"the model's backbone {path} is damaged; run `rop model fetch`")
            return path
    raise UserError(f"the model's backbone is not in {cache_folder()}; run `rop model fetch`")


def fetch_backbone(model_dir: Path | None = None, source: Path | None = None) -> Path:
    """Put a bundle's backbone in the cache, from a file or folder, or else from the Hugging Face hub."""
    return fetch_pinned(read_card(model_dir).backbone, source)


def fetch_pinned(pin: BackbonePin, source: Path | None = None) -> Path:
    """Return the cached file that has the pin's checksum, and fetch it first if need be."""
    target = cache_folder() / _file_name(pin)
    if target.exists() and sha256(target) == pin.sha256:
        return target
    if source is None:
        candidates = [download_weights(pin.repository, "run `rop model fetch --from FOLDER`", pin.revision)]
    elif source.is_file():
        candidates = [source]
    else:
        candidates = sorted(source.rglob("*.safetensors"))
    found = next((path for path in candidates if sha256(path) == pin.sha256), None)
    if found is None:
        raise UserError(f"no file in {source or pin.repository} has the backbone's checksum {pin.sha256}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as draft:
            shutil.copyfile(found, draft)
    except OSError as error:
        raise UserError(f"cannot write the backbone to {target.parent}: {error.strerror}") from error
    return target


def download_weights(repository: str, otherwise: str, revision: str | None = None) -> Path:
    """Download a repository's weights from the Hugging Face hub. `otherwise` tells the user what to do without it."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, WEIGHTS, revision=revision))
    except Exception as error:  # The hub client passes on the errors of whichever HTTP library it uses.
        raise UserError(
            f"cannot download {repository} from the Hugging Face hub ({type(error).__name__}); "
            f"copy its {WEIGHTS} here and {otherwise}"
        ) from error


def cache_folder() -> Path:
    """Return the folder in which the backbone and the exported graphs are kept."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rop-worker"


def _file_name(pin: BackbonePin) -> str:
    return f"backbone-{pin.sha256[:16]}.safetensors"
