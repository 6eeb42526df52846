"""`rop migrate`."""

import sys
import time
from typing import Annotated

import typer

from rop_worker.cli.options import Config, DataDir
from rop_worker.text.errors import UserError


def migrate(
    config: Config = None,
    data_dir: DataDir = None,
    wait: Annotated[
        int, typer.Option(min=0, metavar="SECONDS", help="Keep trying for this long, as while the database starts.")
    ] = 0,
) -> None:
    """Create the ledger, or bring it up to this release. The service also does so when it starts."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger
    from rop_worker.ledger.storage.spool import Spool

    settings = load_settings(config, data_dir=data_dir)
    Spool(settings.data_dir).prepare()
    deadline = time.monotonic() + wait
    said = None
    while True:
        try:
            with open_ledger(settings, upgrade=True) as ledger:
                print(f"The ledger {ledger.name} is up to date")
                return
        except UserError as error:
            if time.monotonic() >= deadline:
                raise
            if str(error) != said:
                said = str(error)
                print(f"waiting: {said}", file=sys.stderr)
            time.sleep(1)
