"""Rate limits, shared through Redis where there is one. It gets keys' names, addresses and hashes of people."""

import logging
import math
import time
from functools import lru_cache

from limits import parse
from limits.errors import StorageError
from limits.storage import MemoryStorage, RedisStorage
from limits.strategies import MovingWindowRateLimiter

log = logging.getLogger(__name__)
RETRY_REDIS_AFTER = 5.0
_parse = lru_cache(parse)


class Limiter:
    def __init__(self, redis_url: str | None) -> None:
        self._own = MovingWindowRateLimiter(MemoryStorage())
        self._shared = None
        self._redis_back = 0.0
        if redis_url:
            waits = {"socket_timeout": 0.25, "socket_connect_timeout": 0.25}
            storage = RedisStorage(redis_url, key_prefix="nearcase", wrap_exceptions=True, **waits)  # type: ignore[arg-type]
            self._shared = MovingWindowRateLimiter(storage)

    def hit(self, rate: str, *name: str) -> int:
        """Counts a request, and gives 0 or the seconds until another is allowed."""
        if self._shared and time.monotonic() >= self._redis_back:
            try:
                return self._hit(self._shared, rate, name)
            except StorageError:
                log.warning("Redis is unavailable, so each process keeps its own rate limits for now")
                self._redis_back = time.monotonic() + RETRY_REDIS_AFTER
        return self._hit(self._own, rate, name)

    @staticmethod
    def _hit(limiter: MovingWindowRateLimiter, rate: str, name: tuple[str, ...]) -> int:
        limit = _parse(rate)
        if limiter.hit(limit, *name):
            return 0
        return max(1, math.ceil(limiter.get_window_stats(limit, *name).reset_time - time.time()))
