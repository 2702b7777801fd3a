"""Signed webhooks, as Standard Webhooks defines them."""

from base64 import b64decode
from datetime import UTC, datetime
from typing import Annotated, Literal

import httpx
import msgspec
import standardwebhooks
from pydantic import AfterValidator, SecretStr

from keelwatch.api.times import rfc3339
from keelwatch.incidents.channels.base import Notice, PermanentError, RetryableError, WithDigests
from keelwatch.incidents.channels.calls import call
from keelwatch.incidents.channels.fields import SecretUrl
from keelwatch.rules.sections import AnyCase

_ENCODED = "whsec_"
_TIMEOUT = 15.0


def _key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value()
    if not text.startswith(_ENCODED):
        return text.encode()
    encoded = text.removeprefix(_ENCODED).strip().rstrip("=")
    return b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)


def _is_usable(secret: SecretStr) -> SecretStr:
    try:
        key = _key(secret)
    except ValueError:
        raise ValueError(f"what follows {_ENCODED} must be base64") from None
    if not key:
        raise ValueError("the secret is empty. Give one, or remove this line to send unsigned")
    return secret


SigningSecret = Annotated[SecretStr, AfterValidator(_is_usable)]


def signed_headers(
    secret: SecretStr | None, message_id: str, body: bytes, now: float
) -> dict[str, str]:
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now)),
    }
    if secret:
        signer = standardwebhooks.Webhook(_key(secret))
        attempted_at = datetime.fromtimestamp(int(now), UTC)
        headers["webhook-signature"] = signer.sign(message_id, attempted_at, body.decode())
    return headers


class Webhook(WithDigests):
    type: Annotated[Literal["webhook"], AnyCase]
    url: SecretUrl
    secret: SigningSecret | None = None
    """Signs each request: whsec_ and base64, or any other text as its UTF-8 bytes."""

    def send(self, notice: Notice, http: httpx.Client, now: float) -> None:
        body = msgspec.json.encode(
            {"type": notice.type, "timestamp": rfc3339(notice.created_at), "data": notice.incident}
        )
        reply = call(
            http,
            "the receiver",
            "POST",
            self.url.get_secret_value(),
            now,
            wants_body=False,
            content=body,
            headers=signed_headers(self.secret, notice.id, body, now),
            timeout=_TIMEOUT,
        )
        if reply.status == 410:
            raise PermanentError("the receiver answered 410: it wants no more webhooks")
        if not reply.is_success:
            raise RetryableError(f"the receiver answered {reply.status}", reply.retry_after)
