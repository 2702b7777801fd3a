"""What every channel has in common."""

from abc import abstractmethod
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Annotated, Any

import httpx
from pydantic import AfterValidator, SecretStr

from keelwatch.rules.sections import Section, Severity

TIMEOUT = 15.0


@dataclass(frozen=True)
class Notice:
    id: str  # The same on every attempt.
    type: str
    created_at: float
    incident: dict[str, Any]


class RetryableError(Exception):
    def __init__(self, message: str, after: float | None = None) -> None:
        super().__init__(message)
        self.after = after


class PermanentError(Exception):
    pass


def _web_address(secret: SecretStr) -> SecretStr:
    try:
        url = httpx.URL(secret.get_secret_value().strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 80) < 65536:
        raise ValueError("this is not a web address. Write it like https://example.com/alerts")
    return SecretStr(str(url))


# Many such addresses hold a credential, so none is ever shown.
SecretUrl = Annotated[SecretStr, AfterValidator(_web_address)]


class Channel(Section):
    severity_threshold: Severity = "major"
    """The channel hears of incidents at or above this severity."""

    @abstractmethod
    def send(self, notice: Notice, http: httpx.Client, now: float) -> None:
        """Raises RetryableError or PermanentError, in words that hold no secret."""


def retry_after(reply: httpx.Response, now: float) -> float | None:
    value = reply.headers.get("retry-after", "")
    try:
        return float(value) if value.isdecimal() else parsedate_to_datetime(value).timestamp() - now
    except ValueError:
        return None
