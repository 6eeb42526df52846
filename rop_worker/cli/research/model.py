"""`rop model`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, help="Look after model bundles.")


@app.command()
def fetch(
    source: Annotated[
        Path | None, typer.Option("--from", help="A folder or file to copy it from, instead of the Hugging Face hub.")
    ] = None,
    model: Annotated[Path | None, typer.Option(envvar="ROP_MODEL", help="A bundle other than the shipped one.")] = None,
) -> None:
    """Get the pretrained backbone that the model needs, check its checksum, and prepare the model for a CPU."""
    from rop_worker.grading.bundle.fetch import fetch_backbone
    from rop_worker.grading.bundle.folder import read_card
    from rop_worker.grading.inference.graphs import NotExported, can_be_exported, graph_path

    print(f"The backbone is in {fetch_backbone(model, source)}")
    card = read_card(model)
    if can_be_exported(card):
        try:
            print(f"The graph for a CPU is in {graph_path(card, model)}")
        except NotExported as error:
            print(f"A CPU will grade more slowly, with no ONNX graph, since {error}", file=sys.stderr)
