"""Runs in a network namespace: starts a server, and proxies an inherited listening socket to it."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

ip, listener_fd, port, *command = sys.argv[1:]
subprocess.run([ip, "link", "set", "lo", "up"], check=True)
server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
address = ("127.0.0.1", int(port))


def forward_bytes(source, sink):
    with suppress(OSError):
        while chunk := source.recv(2**16):
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)


while socket.socket().connect_ex(address):
    if server.poll() is not None:
        sys.exit("the server exited before it accepted a connection")
    time.sleep(0.05)
print("ready", flush=True)
listener = socket.socket(fileno=int(listener_fd))
while True:
    client_socket, server_socket = listener.accept()[0], socket.create_connection(address)
    for socket_pair in ((client_socket, server_socket), (server_socket, client_socket)):
        threading.Thread(target=forward_bytes, args=socket_pair, daemon=True).start()
