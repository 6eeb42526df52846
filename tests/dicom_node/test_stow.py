"""The answers that Orthanc cannot be made to give."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from dicom_node import Disposition
from dicom_node.scu.stow import WebService

STORED = json.dumps({"00081199": {"vr": "SQ", "Value": [{}]}})


def failed(reason):
    return json.dumps({"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [reason]}}]}})


ANSWERS = {
    (200, STORED): Disposition.DELIVERED,
    (202, STORED): Disposition.DELIVERED,
    (202, failed(0xC000)): Disposition.REFUSED,
    (409, failed(0xA700)): Disposition.RETRY,
    (409, failed(0x0122)): Disposition.REFUSED,
    (409, failed(0x0111)): Disposition.DELIVERED,
    (202, failed(0x0111)): Disposition.DELIVERED,
    (409, failed(45070)): Disposition.DELIVERED,
    (409, failed(45071)): Disposition.RETRY,  # Azure is still storing another request's copy, which may fail.
    (409, failed(0xA778)): Disposition.REFUSED,
    (409, ""): Disposition.REFUSED,
    (200, "<html>Please log in</html>"): Disposition.RETRY,
    (200, "{}"): Disposition.RETRY,
    (415, ""): Disposition.REFUSED,
    (500, "Secret^Infant"): Disposition.RETRY,
    (503, ""): Disposition.RETRY,
}


def test_only_an_object_listed_as_stored_is_delivered():
    answers = iter(ANSWERS)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            status, body = next(answers)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        service = WebService(f"http://127.0.0.1:{server.server_port}", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        outcomes = service.store([b"object"] * len(ANSWERS))
        server.shutdown()
    assert [outcome.disposition for outcome in outcomes] == list(ANSWERS.values())
    assert [outcome.class_refused for outcome in outcomes].count(True) == 1
    assert "Secret" not in repr(outcomes)
