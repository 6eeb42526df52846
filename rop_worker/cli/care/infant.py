"""`rop infant`, which gathers the commands on an infant's record. After a change, the service revises the reports."""

import typer

from rop_worker.cli.care import erasing, identity, letters, newborns, outcomes, showing, visits

app = typer.Typer(no_args_is_help=True, help="Show or change an infant's record.")
for module in (showing, identity, outcomes, visits, letters, newborns, erasing):
    app.add_typer(module.app)
