"""Optional encryption of stored content, with AES-256-GCM.

The keys come straight from the environment, which worker processes share with the server.
"""

import os
from base64 import b64decode
from contextlib import suppress
from functools import lru_cache
from typing import Any

KEY_VARIABLE = "KEELWATCH_ENCRYPTION_KEY"

_SEALED = b"\x01"  # No zstd frame begins with this.
_NONCE_SIZE = 12


class BadKeyError(ValueError):
    pass


def ciphers() -> list[Any]:
    """The first encrypts. Any others, after commas, only decrypt what they encrypted before."""
    return _ciphers(os.environ.get(KEY_VARIABLE, ""))


@lru_cache(maxsize=1)
def _ciphers(keys: str) -> list[Any]:
    if not keys.strip():
        return []
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        secrets = [b64decode(key.strip(), validate=True) for key in keys.split(",")]
    except ValueError:
        secrets = [b""]
    if any(len(secret) != 32 for secret in secrets):
        raise BadKeyError(
            f"{KEY_VARIABLE} must be 32 bytes in base64. Make one: openssl rand -base64 32"
        )
    return [AESGCM(secret) for secret in secrets]


def seal(cipher: Any, data: bytes) -> bytes:
    nonce = os.urandom(_NONCE_SIZE)
    sealed: bytes = cipher.encrypt(nonce, data, None)
    return _SEALED + nonce + sealed


def unseal(data: bytes) -> bytes:
    if not data.startswith(_SEALED):
        return data
    from cryptography.exceptions import InvalidTag

    for cipher in ciphers():
        with suppress(InvalidTag):
            return bytes(cipher.decrypt(data[1 : 1 + _NONCE_SIZE], data[1 + _NONCE_SIZE :], None))
    raise BadKeyError(f"stored content is encrypted with a key that is not in {KEY_VARIABLE}")
