"""Kinds of value in a channel's settings."""

from typing import Annotated

import httpx
from pydantic import AfterValidator, SecretStr

from keelwatch.rules.sections import Duration


def _web_address(secret: SecretStr) -> SecretStr:
    try:
        url = httpx.URL(secret.get_secret_value().strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 80) < 65536:
        raise ValueError("this is not a web address. Write it like https://example.com/alerts")
    return SecretStr(str(url))


def _credential(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if not text or not text.isascii() or not text.isprintable():
        raise ValueError("a key or token is one line of printable ASCII characters. Copy it again")
    return SecretStr(text)


def _at_least_a_second(seconds: float) -> float:
    if seconds < 1:
        raise ValueError("this must be 1s or longer")
    return seconds


# Many such addresses hold a credential, so none is ever shown.
SecretUrl = Annotated[SecretStr, AfterValidator(_web_address)]
Credential = Annotated[SecretStr, AfterValidator(_credential)]
Interval = Annotated[Duration, AfterValidator(_at_least_a_second)]
