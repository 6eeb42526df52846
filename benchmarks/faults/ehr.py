"""An HL7 receiver that fails as the PACS does, and notes every message it ever takes, repeats included."""

import hashlib
import re
import socket
import threading
from contextlib import suppress
from socketserver import ThreadingTCPServer

import hl7

from benchmarks.faults.pacs import Held, Peer
from rop_worker.pipeline.mllp import framed, read_blocks


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


class Ehr(Peer):
    @property
    def url(self) -> str:
        return f"hl7://127.0.0.1:{self._port}"

    def _listen(self) -> None:
        self._server = _Server(("127.0.0.1", self._port), lambda connection, *_: self._serve(connection))
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def _close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError):
            for block in read_blocks(connection.recv, 2**20):
                mood = self._mood
                message = hl7.parse(block.content.decode())
                if mood != "refusing":
                    self.held.append(self._held(message))
                self.met_fault.set()
                self._awake.wait()
                if mood == "hanging up":  # It has the message, and the sender cannot know.
                    return
                connection.sendall(framed(str(message.create_ack("AR" if mood == "refusing" else "AA")).encode()))

    def _held(self, message: hl7.Message) -> Held:
        values = {result.extract_field(field_num=3): result[5] for result in message.segments("OBX")}
        return Held(
            study=str(values["113014"]),
            restores=self.restores,
            revision=int(re.search(r"revision (\d+)", str(values["18748-4"]))[1]),
            modality="ORU",
            uid=message["MSH.10"],
            digest=hashlib.sha256(str(message).encode()).hexdigest(),
            priority=str(values["PRIORITY"]).split("^")[1].lower(),
            images=frozenset(),
        )
