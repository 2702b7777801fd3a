"""Signed webhooks, as Standard Webhooks defines them."""

from base64 import b64decode
from datetime import UTC, datetime
from typing import Annotated, Literal

import httpx
import msgspec
import standardwebhooks
from pydantic import SecretStr, field_validator

from keelwatch.api.times import rfc3339
from keelwatch.incidents.channels.base import (
    Channel,
    Notice,
    PermanentError,
    RetryableError,
    SecretUrl,
    retry_after,
)
from keelwatch.rules.sections import AnyCase

_ENCODED = "whsec_"


class Webhook(Channel):
    type: Annotated[Literal["webhook"], AnyCase]
    url: SecretUrl
    secret: SecretStr | None = None
    """Signs each request: whsec_ and base64, or any other text as its UTF-8 bytes."""

    @field_validator("secret")
    @classmethod
    def _is_usable(cls, secret: SecretStr) -> SecretStr:
        try:
            key = _key(secret)
        except ValueError:
            raise ValueError(f"what follows {_ENCODED} must be base64") from None
        if not key:
            raise ValueError("the secret is empty. Give one, or remove this line to send unsigned")
        return secret

    def send(self, notice: Notice, http: httpx.Client, now: float) -> None:
        body = msgspec.json.encode(
            {"type": notice.type, "timestamp": rfc3339(notice.created_at), "data": notice.incident}
        )
        headers = {
            "content-type": "application/json",
            "webhook-id": notice.id,
            "webhook-timestamp": str(int(now)),
        }
        if self.secret:
            signer = standardwebhooks.Webhook(_key(self.secret))
            attempted_at = datetime.fromtimestamp(int(now), UTC)
            headers["webhook-signature"] = signer.sign(notice.id, attempted_at, body.decode())
        try:
            # Streamed, so that a receiver's reply is never read into memory.
            with http.stream(
                "POST", self.url.get_secret_value(), content=body, headers=headers
            ) as reply:
                status = reply.status_code
        except httpx.TransportError as error:
            raise RetryableError(f"could not reach the receiver ({type(error).__name__})") from None
        if status == 410:
            raise PermanentError("the receiver answered 410: it wants no more webhooks")
        if not reply.is_success:
            raise RetryableError(f"the receiver answered {status}", retry_after(reply, now))


def _key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value()
    if not text.startswith(_ENCODED):
        return text.encode()
    encoded = text.removeprefix(_ENCODED).strip().rstrip("=")
    return b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
