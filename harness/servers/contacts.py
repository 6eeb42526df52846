"""A local SMTP server, as the contacts of a test."""

from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from harness.tools import free_port


class MailServer:
    """Keeps each message under the name of its recipient, and refuses those for the names in `refusing`.

    The names in `unknown` have no mailbox. With `tls`, a sender must use STARTTLS.
    """

    def __init__(self, tls=None):
        self.port = free_port()
        self.refusing = set()
        self.unknown = set()
        self._messages = []
        self._controller = Controller(
            self, hostname="127.0.0.1", port=self.port, tls_context=tls, require_starttls=bool(tls)
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def url(self, name):
        return f"mailto://127.0.0.1:{self.port}?from=rop@example.org&to={name}@example.org&name=HUSH"

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address.partition("@")[0] in self.unknown:
            return "550 No such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        name = envelope.rcpt_tos[0].partition("@")[0]
        if name in self.refusing:
            return "451 Try again later"
        message = message_from_bytes(envelope.content, policy=policy.default)
        self._messages.append((name, f"{message['Subject']}\n{message.get_body(('plain',)).get_content()}"))
        return "250 OK"

    def take(self):
        """The recipient and text of each message since the last call."""
        messages = self._messages
        self._messages = []
        return messages
