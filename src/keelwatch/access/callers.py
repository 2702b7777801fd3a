"""Who is calling, and what their role lets them do."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends, Request

from keelwatch.api.errors import ForbiddenError

Role = Literal["agent", "viewer", "operator", "admin"]
Permission = Literal["report", "read", "operate", "administer"]

_ALLOWED: dict[Permission, tuple[Role, ...]] = {
    "report": ("agent", "admin"),
    "read": ("viewer", "operator", "admin"),
    "operate": ("operator", "admin"),
    "administer": ("admin",),
}


@dataclass(frozen=True)
class Caller:
    token_id: int
    project_id: int
    name: str
    role: str

    def may(self, permission: Permission) -> bool:
        return self.role in _ALLOWED[permission]

    def require(self, permission: Permission) -> None:
        if not self.may(permission):
            roles = " or ".join(_ALLOWED[permission])
            raise ForbiddenError(f"this needs a token with the role {roles}, not {self.role}")


def caller_of(request: Request, permission: Permission) -> Caller:
    caller: Caller = request.scope["caller"]
    caller.require(permission)
    return caller


def _allowed_to(permission: Permission) -> Any:
    async def dependency(request: Request) -> Caller:
        return caller_of(request, permission)

    return Depends(dependency)


Reporter = Annotated[Caller, _allowed_to("report")]
Reader = Annotated[Caller, _allowed_to("read")]
Operator = Annotated[Caller, _allowed_to("operate")]
Admin = Annotated[Caller, _allowed_to("administer")]
