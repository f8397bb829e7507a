"""A 64-bit hash of a text. Its values are stored, so it must never change."""

from xxhash import xxh3_64_intdigest


def stable_key(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) - (1 << 63)
