"""Third-party servers and stub receivers, on loopback."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from hl7.mllp import start_hl7_server

from tests.support.requirements import skip_or_fail


def find_executable(name, package):
    """Search only the system directories, because pynetdicom installs scripts with the same names."""
    return shutil.which(name, path="/usr/bin:/usr/sbin:/sbin:/usr/local/bin:/opt/homebrew/bin") or skip_or_fail(
        f"{name} is not installed: apt-get install {package}"
    )


@contextmanager
def run_in_network_namespace(command, inner_port):
    """Run a server that has no bind-address option in a network namespace. Yields a forwarded loopback port."""
    unshare_command = [
        find_executable("unshare", "util-linux"),
        "--net",
        *(["--map-root-user"] if os.geteuid() else []),
    ]
    if subprocess.run([*unshare_command, "true"], capture_output=True).returncode:
        skip_or_fail("this user may not create a network namespace")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        bridge_command = [
            sys.executable,
            Path(__file__).with_name("bridge.py"),
            find_executable("ip", "iproute2"),
            listener.fileno(),
            inner_port,
        ]
        process = subprocess.Popen(
            list(map(str, (*unshare_command, *bridge_command, *command))),
            pass_fds=[listener.fileno()],
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            assert process.stdout.readline() == b"ready\n"
            yield listener.getsockname()[1]
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


@contextmanager
def run_mllp_receiver(respond=lambda message: [message.create_ack()], port=0, tls=None, is_persistent=True):
    """Run python-hl7's MLLP server. Yields its port and the list of received messages.

    Unless `is_persistent`, it closes the connection after each reply.
    """
    received, loop = [], asyncio.new_event_loop()

    async def handle_connection(reader, writer):
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                received.append(await reader.readmessage())
                for reply in respond(received[-1]):
                    writer.writemessage(reply)
                if not is_persistent:
                    break
        writer.close()

    server = loop.run_until_complete(start_hl7_server(handle_connection, "127.0.0.1", port, encoding="utf-8", ssl=tls))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield server.sockets[0].getsockname()[1], received
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


@contextmanager
def run_http_receiver(respond=lambda body: (200, {}), tls=None):
    """Run an HTTP server. Yields its URL and the list of received (headers, body) pairs.

    `respond` returns a status, headers and optionally a body. The status None closes the connection instead.
    """
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            received.append((dict(self.headers), body))
            is_form = "urlencoded" in self.headers.get("Content-Type", "")
            status, headers, *content = respond(body if is_form else json.loads(body or "null"))
            content = b"".join(content)
            if status is None:
                return
            self.send_response(status)
            for name, value in {"Content-Length": str(len(content)), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}/in", received
        server.shutdown()
