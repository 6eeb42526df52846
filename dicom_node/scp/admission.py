"""Who may open an association, and who gives way when every place is taken."""

import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from dicom_node.addresses import AllowedCaller
from dicom_node.scp.upper_layer import Link, Rejection
from dicom_node.transport import cut_off

_CALLING_TITLE_UNKNOWN, _CALLED_TITLE_UNKNOWN, _LOCAL_LIMIT_EXCEEDED = (1, 1, 3), (1, 1, 7), (2, 3, 2)
_YIELD_AFTER_SECONDS = 10  # An association that has been silent this long gives its place to a caller who needs one.


@dataclass(frozen=True)
class Association:
    """One caller's connection. `id` is unique across processes and restarts."""

    id: str
    calling_ae_title: str
    called_ae_title: str
    host: str
    port: int


@dataclass(eq=False)
class Caller:
    association: Association
    link: Link
    connection: socket.socket
    busy: bool = False
    leaving: bool = False


class Admission:
    def __init__(self, ae_title: str, allowed: Sequence[AllowedCaller], places: int) -> None:
        self._ae_title, self._allowed, self._places = ae_title, tuple(allowed), places
        self._callers: list[Caller] = []
        self._lock = threading.Lock()

    @property
    def is_open_to_all(self) -> bool:
        return not self._allowed

    @property
    def callers(self) -> tuple[Caller, ...]:
        return tuple(self._callers)

    def enter(self, caller: Caller) -> tuple[Rejection, str] | None:
        """Give the caller a place, or else return why not: for the caller, and for the log."""
        new = caller.association
        if self._allowed and not any(rule.admits(new.calling_ae_title, new.host) for rule in self._allowed):
            return _CALLING_TITLE_UNKNOWN, "not an allowed caller"
        if self._allowed and new.called_ae_title != self._ae_title:
            return _CALLED_TITLE_UNKNOWN, f"it called {new.called_ae_title!r}, and this node is {self._ae_title!r}"
        with self._lock:
            if not self._make_room():
                return _LOCAL_LIMIT_EXCEEDED, f"{self._places} associations are open"
            self._callers.append(caller)
        return None

    def leave(self, caller: Caller) -> None:
        with self._lock:
            self._callers.remove(caller)

    def _make_room(self) -> bool:
        """Some routers never release. When they have filled every place, the longest silent is hung up on."""
        staying = [caller for caller in self._callers if not caller.leaving]
        if len(staying) < self._places:
            return True
        since = time.monotonic() - _YIELD_AFTER_SECONDS
        silent = [caller for caller in staying if not caller.busy and caller.link.heard_at < since]
        if silent:
            longest = min(silent, key=lambda caller: caller.link.heard_at)
            longest.leaving = True
            cut_off(longest.connection)
        return bool(silent)
