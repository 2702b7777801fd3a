from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from keelwatch.access.callers import Admin, Role
from keelwatch.access.tokens import NewToken, Tokens, TokenView
from keelwatch.api.queries import Page, Paging, RowId
from keelwatch.rules.sections import Duration


class TokenRequest(BaseModel):
    name: Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f]+$")]
    role: Role
    expires_in: Duration | None = Field(default=None, description="Such as `90d`. Default: never.")


def router(tokens: Tokens) -> APIRouter:
    routes = APIRouter(prefix="/v1/tokens", tags=["Tokens"])

    @routes.post("", status_code=201)
    def create_token(caller: Admin, wanted: TokenRequest) -> NewToken:
        """The token itself is shown this once."""
        return tokens.create(caller, wanted.name, wanted.role, wanted.expires_in)

    @routes.get("")
    def list_tokens(caller: Admin, paging: Annotated[Paging, Query()]) -> Page[TokenView]:
        return tokens.page(caller, paging)

    @routes.delete("/{token_id}", status_code=204)
    def revoke_token(caller: Admin, token_id: RowId) -> None:
        tokens.revoke(caller, token_id)

    return routes
