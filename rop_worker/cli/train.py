"""`rop train`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from rop_worker.errors import UserError


def train(
    manifest: Annotated[Path, typer.Argument(help="A manifest CSV, or a folder with manifest.csv.")],
    adults: Annotated[Path, typer.Option(help="A folder of adult fundus photographs, which the model must refuse.")],
    out: Annotated[Path, typer.Option(help="Where to write the bundle.")],
    work: Annotated[Path, typer.Option(help="Finished steps are kept here, so a stopped run resumes.")] = Path("runs"),
    name: Annotated[str, typer.Option(help="The start of the model's version.")] = "custom",
    credit: Annotated[str, typer.Option(help="Whose data this is, for the card.")] = "",
    steps: Annotated[int, typer.Option(min=20, help="Batches for each segmenter.")] = 2400,
    seed: int = 0,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Cross-validate a model over the manifest's folds, then train it on all of them."""
    if find_spec("sklearn") is None:
        raise UserError("training needs the `train` extra: in a checkout, pip install '.[train]'")
    from rich.progress import Progress

    from rop_worker.training import run

    with Progress() as progress:
        card = run.train(run.Run(manifest, adults, out, work, name, credit, steps, seed, device), progress)
    auc = card.figures["by_camera"]["all"]["auc"]
    print(f"Wrote {card.version} to {out}. Out of fold, ROP against normal: AUC {auc['value']} {auc['interval']}")
