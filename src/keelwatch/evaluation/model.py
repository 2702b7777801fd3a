"""The model that judges rubrics and writes paraphrases."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import httpx

from keelwatch.sdk.chat import chat_endpoint, object_in

Answer = TypeVar("Answer")

_TIMEOUT = 60.0
_PAUSES = (0.0, 0.5, 2.0)
# Asking again would not mend these.
_ADVICE = {401: "Check KEELWATCH_MODEL_KEY", 404: "Check its name, and that its URL ends in /v1"}


class ModelError(Exception):
    pass


class Model:
    """Any OpenAI-compatible endpoint."""

    def __init__(self, url: str, name: str, key: str | None = None) -> None:
        try:
            self._complete = chat_endpoint(url, name, key, _TIMEOUT)
        except ValueError as error:
            raise ModelError(str(error)) from None

    def ask(self, prompt: str, key: str, read: Callable[[dict[str, Any]], Answer | None]) -> Answer:
        """`read` gets the reply's JSON object with that key, and gives None if it is of no use."""
        is_overloaded = False
        for pause in _PAUSES:
            time.sleep(pause if is_overloaded else 0.0)
            try:
                reply = self._complete(prompt)
            except httpx.HTTPStatusError as error:
                status = error.response.status_code
                problem, is_overloaded = f"the model answered {status}", status in (429, 503)
                if status in _ADVICE:
                    raise ModelError(f"{problem}. {_ADVICE[status]}") from None
            except httpx.HTTPError as error:
                problem = f"could not reach the model ({type(error).__name__})"
            except (ValueError, LookupError, TypeError):
                problem = "the reply is not a chat completion"
            else:
                found = object_in(reply, key)
                if found and (answer := read(found)) is not None:
                    return answer
                problem = f"the model gave no usable {key!r}"
        raise ModelError(problem)
