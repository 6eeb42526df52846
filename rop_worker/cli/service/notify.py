"""`rop notify`."""

import typer

from rop_worker.cli.options import Config, DataDir
from rop_worker.text.errors import UserError


def notify(config: Config = None, data_dir: DataDir = None) -> None:
    """Send a test notification to each contact in the settings. Exits 1 if one cannot be sent."""
    from rop_worker.config.settings import load_settings
    from rop_worker.pipeline.notify.contacts import distinct_contacts
    from rop_worker.pipeline.notify.trust import also_trusting

    settings = load_settings(config, data_dir=data_dir)
    contacts = distinct_contacts(settings)
    if not contacts:
        raise UserError("there are no contacts: set notify")
    has_failed = False
    with also_trusting(settings.tls_ca):
        for contact in contacts:
            body = f"This reaches the contact {contact}. Nothing need be done."
            if contact.send("Test from rop-worker", body):
                verdict = "sent"
            else:
                verdict = "FAILED"
                has_failed = True
            print(f"{verdict:6}  {contact}, by {contact.service()}", flush=True)
    if has_failed:
        raise typer.Exit(1)
