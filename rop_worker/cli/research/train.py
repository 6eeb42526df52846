"""`rop train`."""

from pathlib import Path
from typing import Annotated

import typer

from rop_worker.cli.research.extras import require_train_extra


def train(
    manifests: Annotated[list[Path], typer.Argument(help="Manifest CSVs, or folders with manifest.csv.")],
    out: Annotated[Path, typer.Option(help="Where to write the bundle.")],
    recipe: Annotated[
        str,
        typer.Option(
            help="A TOML file, or default, classifier, classifier-short, detector, detector-short, detector-mobilenet, "
            "screen."
        ),
    ] = "default",
    base: Annotated[Path | None, typer.Option(help="The bundle to build on.", show_default="the shipped one")] = None,
    work: Annotated[Path, typer.Option(help="For checkpoints, curves and out-of-fold results.")] = Path("runs"),
    name: Annotated[str, typer.Option(help="The start of the model's version.")] = "custom",
    credit: Annotated[str, typer.Option(help="Whose data this is.", show_default="CREDIT.txt by the manifest")] = "",
    adults: Annotated[Path | None, typer.Option(help="A folder of adults' photographs, to learn to refuse.")] = None,
    lasered: Annotated[Path | None, typer.Option(help="A folder of photographs that show laser scars.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Cross-validate a network over the manifest's folds, and write it as a bundle. Run it again to resume."""
    require_train_extra()
    from rop_worker.training.recipe import read_recipe

    chosen = read_recipe(recipe)

    from rich.progress import Progress

    from rop_worker.training import run

    job = run.TrainingRequest(manifests, out, work, name, credit, device, base, adults, lasered)
    with Progress() as progress:
        card = run.train(job, chosen, progress)
    print(run.summary(job, chosen, card))
