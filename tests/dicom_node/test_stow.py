"""The answers that Orthanc cannot be made to give."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from dicom_node import Result
from dicom_node.scu.stow import WebService

STORED = json.dumps({"00081199": {"vr": "SQ", "Value": [{}]}})


def failed(reason):
    return json.dumps({"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [reason]}}]}})


ANSWERS = {
    (200, STORED): Result.DELIVERED,
    (202, STORED): Result.DELIVERED,
    (202, failed(0xC000)): Result.REFUSED,
    (409, failed(0xA700)): Result.RETRY,
    (409, failed(0x0122)): Result.REFUSED,
    (409, failed(0x0111)): Result.DELIVERED,
    (202, failed(0x0111)): Result.DELIVERED,
    (409, failed(45070)): Result.DELIVERED,
    (409, failed(45071)): Result.RETRY,  # Azure is still storing another request's copy, which may fail.
    (409, failed(0xA778)): Result.REFUSED,
    (409, ""): Result.REFUSED,
    (200, "<html>Please log in</html>"): Result.RETRY,
    (200, "{}"): Result.RETRY,
    (415, ""): Result.REFUSED,
    (500, "Secret^Infant"): Result.RETRY,
    (503, ""): Result.RETRY,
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
    assert [outcome.result for outcome in outcomes] == list(ANSWERS.values())
    assert [outcome.class_refused for outcome in outcomes].count(True) == 1
    assert "Secret" not in repr(outcomes)
