"""SeaweedFS as an S3 server on loopback, behind a proxy that counts bytes and can drop connections."""

import http.client
import json
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY, SECRET = "test-access-key", "test-secret-0123456789"


@contextmanager
def seaweed(program, folder):
    """Gives the port of its S3 service."""
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as stack:
        ports = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    command = [
        program, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
        "-master.volumeSizeLimitMB=256", "-volume.max=20", "-s3", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0",
        f"-s3.config={folder / 'users.json'}", *(f"-{name}={port}" for name, port in ports.items()),
    ]  # fmt: skip
    with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server:
        try:
            deadline = time.monotonic() + 90
            while not _answers(ports["s3.port"]):
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)
            yield ports["s3.port"]
        finally:
            server.kill()


def _answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class Proxy(ThreadingHTTPServer):
    """`drops(method, path)` says which requests to cut off: a GET halfway through its answer, others unanswered."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target, self.drops = port, lambda method, path: False
        self.sent = []  # the path and size of each object that was read
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, request, address):
        """A client may hang up."""


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self._body()
        self.close_connection = is_dropped = self.server.drops(self.command, self.path)
        if is_dropped and self.command != "GET":
            return
        target = http.client.HTTPConnection("127.0.0.1", self.server.target)
        target.request(self.command, self.path, body, dict(self.headers))
        answer = target.getresponse()
        content = answer.read()
        target.close()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        if not answer.getheader("Content-Length"):
            self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if is_dropped else content)
        if self.command == "GET":
            self.server.sent.append((self.path, len(content)))

    def _body(self):
        """As it was sent, since the signature covers its framing."""
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body, size = b"", None
        while size != 0:
            line = self.rfile.readline()
            size = int(line, 16)
            body += line + self.rfile.read(size + 2)
        return body

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *arguments):
        pass
