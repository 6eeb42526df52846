"""`rop model`."""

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
    """Get the pretrained backbone that the model needs, and check its checksum."""
    from rop_worker.grading.bundle.fetch import fetch_backbone

    print(f"The backbone is in {fetch_backbone(model, source)}")
