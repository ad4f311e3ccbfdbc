"""A loopback TCP proxy whose connections can be made half-open, as after a failover or a firewall's idle timeout."""

import ctypes
import socket
import struct
import threading
from contextlib import suppress

_SO_ATTACH_FILTER = 26
# A socket filter of one instruction, `ret 0`, which discards each packet before TCP can acknowledge it.
_DISCARD_PROGRAM = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))


class TcpProxy:
    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._socket_pairs, self._silent_sockets = [], set()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    @property
    def connection_count(self):
        return len(self._socket_pairs)

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                pair = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._server_port))
                self._socket_pairs.append(pair)
                for source_and_sink in (pair, pair[::-1]):
                    threading.Thread(target=self._forward_bytes, args=source_and_sink, daemon=True).start()

    def _forward_bytes(self, source, sink):
        with suppress(OSError):
            while (chunk := source.recv(2**16)) and source not in self._silent_sockets:
                sink.sendall(chunk)
            if source not in self._silent_sockets:
                sink.shutdown(socket.SHUT_WR)

    def silence_connections(self, *, discard_packets):
        """Stop forwarding on the open connections. Unless `discard_packets`, TCP still acknowledges the client."""
        for client_socket, server_socket in self._socket_pairs:
            self._silent_sockets |= {client_socket, server_socket}
            if discard_packets:
                program = struct.pack("HP", 1, ctypes.addressof(_DISCARD_PROGRAM))
                client_socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)

    def close(self):
        for open_socket in (self._listener, *(each for pair in self._socket_pairs for each in pair)):
            with open_socket, suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
