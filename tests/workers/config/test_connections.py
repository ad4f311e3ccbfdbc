import socket

from tocsin.config.connections import create_listening_socket


def test_an_accepted_connection_has_nagles_algorithm_disabled():
    with (
        create_listening_socket("127.0.0.1", 0, "http") as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
