"""Where a record lives. Keys and the choice of partition are part of the store's format."""

from typing import Literal
from zlib import crc32

import msgspec

Kind = Literal["worker", "source", "queue", "task"]

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(tuple[str, str, str, str]).decode


def key_of(kind: Kind, tenant: str, user: str, name: str) -> str:
    """JSON, so that no text can pass for a separator."""
    return _encode((kind[0], tenant, user, name)).decode()


def identity_of(key: str) -> tuple[str, str, str]:
    """The tenant, user and name in a key."""
    return _decode(key)[1:]


def spread(name: str) -> int:
    """A stable number for a name alone, so that a worker can be found without knowing whose it is."""
    return crc32(name.encode())
