"""What the board's forms can do. Each action checks the caller's role, whatever the page showed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from keelwatch.access.callers import Permission
from keelwatch.api.errors import NotFoundError, RequestError
from keelwatch.dashboard.elements import Element
from keelwatch.dashboard.visit import Visit, validated
from keelwatch.store.database import StoreUnavailableError

Form = TypeVar("Form", bound=BaseModel)


@dataclass(frozen=True)
class Done:
    message: str
    result: Element | None = None  # Shown at the page's `forms.result_of`.
    go_to: str | None = None
    ok: bool = True


class NoFields(BaseModel):
    pass


class ById(BaseModel):
    id: int = Field(ge=0, lt=2**63)


_ACTIONS: dict[str, tuple[Permission, type[BaseModel], Callable[[Visit, Any], Done]]] = {}


def action(
    permission: Permission, form: type[Form]
) -> Callable[[Callable[[Visit, Form], Done]], Callable[[Visit, Form], Done]]:
    """Lets forms call the function by its name, with their fields read into `form`."""

    def register(handler: Callable[[Visit, Form], Done]) -> Callable[[Visit, Form], Done]:
        _ACTIONS[handler.__name__] = permission, form, handler
        return handler

    return register


def perform(visit: Visit, name: str, fields: dict[str, Any]) -> dict[str, Any]:
    try:
        if name not in _ACTIONS:
            raise NotFoundError("there is no such action")
        permission, form, handler = _ACTIONS[name]
        visit.caller.require(permission)
        done = handler(visit, validated(form, {k: v for k, v in fields.items() if v != ""}))
    except (RequestError, StoreUnavailableError) as error:
        return {"action": name, "ok": False, "message": f"Not done: {error}"}
    return {"action": name, **vars(done)}
