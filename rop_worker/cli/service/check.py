"""`rop check`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from rop_worker.cli.options import AeTitle, Config, DataDir, Model


def check(
    config: Config = None,
    data_dir: DataDir = None,
    ae_title: AeTitle = None,
    send_to: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A destination, as for rop serve. May be repeated.")
    ] = None,
    model: Model = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Test the settings, data folder, database, broker, destinations, site files and model. Exits 1 if one fails."""
    from rop_worker.config.settings import load_settings
    from rop_worker.pipeline.runtime.checks import run_checks

    settings = load_settings(config, data_dir=data_dir, ae_title=ae_title, send_to=send_to or None, model=model)
    checks = []
    for done in run_checks(settings):
        checks.append(done)
        if not as_json:
            verdict = "ok" if done.ok else "FAILED"
            print(f"{verdict:6}  {done.name:11}  {done.detail}", flush=True)
    passed = all(done.ok for done in checks)
    if as_json:
        print(json.dumps({"ok": passed, "checks": [asdict(done) for done in checks]}))
    if not passed:
        raise typer.Exit(1)
