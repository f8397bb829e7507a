"""The limits on connections, with a server that does nothing but read bodies."""

import socket
import threading
import time
from contextlib import suppress

import pytest
import uvicorn

from app.api import protocol
from tests.support.servers import free_port, wait_for

GET, POST = b"GET / HTTP/1.1\r\nHost: x\r\n", b"POST / HTTP/1.1\r\nHost: x\r\n"


async def application(scope, receive, send):
    while scope["path"] != "/early" and (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


@pytest.fixture(scope="module")
def port():
    options = {"lifespan": "off", "ws": "none", "log_config": None, "timeout_keep_alive": 2}
    config = uvicorn.Config(application, port=free_port(), http=protocol.LimitedProtocol, **options)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(protocol, "SECONDS", 0.4)
        thread.start()
        wait_for(lambda: server.started)
        yield config.port
        server.should_exit = True
        thread.join()


def exchange(port, *pieces, pause=0.0):
    """All that the server says before it closes the connection."""
    heard = b""
    with socket.create_connection(("127.0.0.1", port), timeout=30) as caller:
        with suppress(ConnectionError):
            for piece in pieces:
                caller.sendall(piece)
                time.sleep(pause)
        with suppress(ConnectionError):
            while more := caller.recv(1 << 16):
                heard += more
    return heard


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (GET + b"Connection: close\r\nX: " + b"a" * 60_000 + b"\r\n\r\n", b"204"),
        (GET + b"X: " + b"a" * 70_000 + b"\r\n\r\n", b"431"),
        (GET + b"X: " + b"a" * 70_000, b"431"),
        (b"GET /" + b"a" * 70_000, b"431"),
        (GET + b"a: b\r\n" * 101, b"431"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\n" + b"a: b\r\n" * 101, b"431"),
        (GET, b"408"),
        (POST + b"Content-Length: 10\r\n\r\n12345", b"408"),
        (b"", b""),
        (b"POST /early HTTP/1.1\r\nContent-Length: 10\r\n\r\n12345", b"204"),
    ],
    ids=range(10),
)
def test_a_request_past_a_limit_is_answered_and_closed(port, sent, status):
    heard = exchange(port, sent)
    assert (heard[9:12], heard.count(b"HTTP/1.1")) == (status, bool(status))


def test_a_trickled_head_is_cut_off_and_a_steady_body_is_not(port):
    assert b"204" not in exchange(port, GET, *[b"a: b\r\n"] * 20, b"\r\n", pause=0.05)[:12]
    head = POST + b"Connection: close\r\nContent-Length: %d\r\n\r\n" % (20 << 17)
    assert exchange(port, head, *[bytes(1 << 17)] * 20, pause=0.05).startswith(b"HTTP/1.1 204")


def test_an_idle_connection_is_kept_between_requests(port):
    assert exchange(port, GET + b"\r\n", GET + b"Connection: close\r\n\r\n", pause=0.6).count(b" 204 ") == 2


def test_requests_cannot_be_queued_without_end(port):
    assert exchange(port, (GET + b"\r\n") * 1_000).count(b" 204 ") <= protocol.MAX_PIPELINED
