"""HTTP connections with limits on the size of a request's head, and on how slowly a caller may send or read.

Uvicorn's httptools protocol has no such limits: it keeps headers of any size, and waits for ever.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from app.api.problems import problem
from ehr.errors import NearcaseError

MAX_HEAD, MAX_HEADERS, MAX_PIPELINED = 1 << 16, 100, 32
SECONDS = 15.0  # for a request's head, and for each LEAST_BODY bytes of its body
LEAST_BODY = 1 << 16
READ_SECONDS = 60.0  # for a caller who has stopped reading the answer
_TOO_LARGE = NearcaseError("headers_too_large", f"The limit is {MAX_HEADERS} headers, and {MAX_HEAD >> 10} KiB in all")
_TOO_SLOW = NearcaseError("request_timeout", "The request was sent too slowly")


class LimitedProtocol(HttpToolsProtocol):
    _receiving = True  # a request has begun and has not ended, or the first has not begun
    _overhead = 0  # bytes since the last that belonged to a body
    _progress = 0  # bytes of body since the timer was set
    _send_timer: asyncio.TimerHandle | None = None
    _read_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._send_timer, self._read_timer):
            if timer:
                timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._overhead += len(data)
        self._receiving = True  # even empty lines between requests, which stop the keep-alive timer
        super().data_received(data)
        if self._overhead > MAX_HEAD or len(self.headers or ()) > MAX_HEADERS:
            self._refuse(_TOO_LARGE)
        elif self._receiving and not self._send_timer:
            self._set_timer()

    def on_message_begin(self) -> None:
        self._receiving = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        size = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
        if size > MAX_HEAD or len(self.headers) > MAX_HEADERS:
            self._refuse(_TOO_LARGE)
        elif len(self.pipeline) >= MAX_PIPELINED:
            self.transport.abort()
        if self.transport.is_closing():
            raise ConnectionAbortedError  # this stops the parser, which then calls `send_400_response`
        self._overhead = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._overhead = 0
        if not self.cycle.response_complete:  # the rest of a refused body is read and dropped, but not for ever
            self._progress += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._overhead, self._receiving = 0, False
        if self._send_timer:
            self._send_timer.cancel()
            self._send_timer = None
        super().on_message_complete()
        if self.cycle.response_complete and not self.timeout_keep_alive_task:  # it was answered before it ended
            self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.transport.close)

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._read_timer = self.loop.call_later(READ_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._read_timer:
            self._read_timer.cancel()

    def _set_timer(self) -> None:
        self._progress, self._send_timer = 0, self.loop.call_later(SECONDS, self._check_pace)

    def _check_pace(self) -> None:
        if self._progress >= LEAST_BODY or self.flow.read_paused:  # the server itself may have stopped reading
            self._set_timer()
        else:
            self._refuse(_TOO_SLOW)

    def _refuse(self, error: NearcaseError) -> None:
        if self.transport.is_closing():
            return
        answering = self.cycle is not None and self.cycle.response_started and self.cycle.scope is self.scope
        if self.scope is not None and not answering:
            response = problem(error)
            headers = b"".join(b"%s: %s\r\n" % header for header in (*response.raw_headers, (b"connection", b"close")))
            self.transport.write(STATUS_LINE[response.status_code] + headers + b"\r\n" + response.body)
        self.transport.close()
