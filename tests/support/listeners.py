"""Runs a server and proxies on loopback, which note what each client sent them."""

import json
import select
import socket
from base64 import b64decode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread


class Listener(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handler, tls=None, host="127.0.0.1"):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), handler)
        self.port, self.tls, self.seen = self.server_address[1], tls, []

    def __enter__(self):
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        with suppress(OSError):  # Many clients are meant to give up on the handshake.
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, client_address)


class RecordingHandler(BaseHTTPRequestHandler):
    """It answers any request with a version, and notes the path and who asked."""

    def do_GET(self):
        names = ("Authorization", "Proxy-Authorization", "Impersonate-User", "Accept-Encoding")
        seen = {name: self.headers[name] for name in names if name in self.headers}
        if self.server.tls and (certificate := self.connection.getpeercert()):
            seen["certificate"] = certificate["subject"][0][0][1]
        self.server.seen.append(seen | {"path": self.path.partition("?")[0]})
        body = json.dumps({"major": "1", "minor": "34", "gitVersion": "v1.34.0"}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.server.seen.append({"path": self.path})
        self.send_error(400)

    def log_message(self, *_):
        pass


class HttpProxy(RecordingHandler):
    """It notes the host that was asked for, and the user and password."""

    def do_CONNECT(self):
        host, _, port = self.path.rpartition(":")
        credentials = self.headers.get("Proxy-Authorization", "").removeprefix("Basic ")
        self.server.seen.append((host, b64decode(credentials).decode()))
        self.send_response(200)
        self.end_headers()
        _relay(self.connection, int(port))


class RefusingProxy(RecordingHandler):
    def do_CONNECT(self):
        self.send_error(407, f"Refused {self.headers['Proxy-Authorization']}")


class SocksProxy(StreamRequestHandler):
    """It notes what HttpProxy does. RFC 1928 and RFC 1929 describe the messages."""

    def handle(self):
        read, credentials = self.rfile.read, b""
        read(1)
        if 2 in self._field():
            self.wfile.write(b"\5\2")
            read(1)
            credentials = self._field() + b":" + self._field()
            self.wfile.write(b"\1\0")
        else:
            self.wfile.write(b"\5\0")
        is_name = read(4)[3] == 3
        host = self._field().decode() if is_name else socket.inet_ntoa(read(4))
        port = int.from_bytes(read(2))
        self.server.seen.append((host, credentials.decode()))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        _relay(self.connection, port)

    def _field(self):
        return self.rfile.read(self.rfile.read(1)[0])


def _relay(client, port):
    """Connect to loopback, whichever host was asked for."""
    with socket.create_connection(("127.0.0.1", port)) as server:
        while ready := select.select([client, server], [], [], 30)[0]:
            for source in ready:
                if not (data := source.recv(1 << 16)):
                    return
                (server if source is client else client).sendall(data)
