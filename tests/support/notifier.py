"""A notifier on a test's pipeline, whose contacts are at a local mail server."""

from datetime import time, timedelta

import pytest
from pydantic import SecretStr
from sqlalchemy import select

from harness.servers.contacts import MailServer
from rop_worker.ledger.hospital import Notification
from rop_worker.pipeline.notify.task import Notifier

NEVER = time(23, 59, 59, 999_999)


@pytest.fixture
def mail():
    with MailServer() as server:
        yield server


@pytest.fixture
def notifier(pipeline, mail):
    """Starts a notifier. The function that it returns sends what is due, and gives the mail."""

    def start(**changes):
        roles = {"notify": "first", "escalate_to": "second", "coordinator": "office"}
        contacts = {setting: (SecretStr(mail.url(name)),) for setting, name in roles.items()}
        usual = contacts | {"web_url": "https://rop.example.org/", "overdue_list_at": NEVER}
        started = Notifier(pipeline.settings.model_copy(update=usual | changes), pipeline.ledger, pipeline.metrics)

        def told():
            while started.send_next():
                pass
            return mail.take()

        return told

    return start


def names(messages):
    return sorted(name for name, _ in messages)


def later(pipeline, **span):
    """Bring every waiting notification nearer by this long."""
    with pipeline.ledger.write() as session:
        for row in session.scalars(select(Notification).where(Notification.due_at.is_not(None))):
            row.due_at -= timedelta(**span)
