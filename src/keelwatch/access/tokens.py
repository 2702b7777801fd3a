"""Issues, checks and revokes tokens. Only their hashes are stored."""

import hashlib
import secrets

from pydantic import BaseModel, ConfigDict
from sqlalchemy import bindparam
from sqlmodel import col, select
from sqlmodel.sql.expression import SelectOfScalar

from keelwatch.access import audit
from keelwatch.access.callers import Caller, Role
from keelwatch.api.errors import ConflictError, NotFoundError
from keelwatch.api.queries import Page, Paging
from keelwatch.api.times import Moment
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.access import Token

# How long a node may go on accepting a token that another node has revoked.
_CACHE_SECONDS = 2.0
_CACHE_SIZE = 10_000
_BY_HASH = select(Token).where(Token.secret_hash == bindparam("hash"))


class TokenView(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int
    name: str
    role: str
    created_at: Moment
    expires_at: Moment | None


class NewToken(TokenView):
    token: str


def new_secret() -> str:
    return f"kw_{secrets.token_hex(24)}"


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def find_token(tx: Transaction, secret: str) -> Token | None:
    return tx.exec(_BY_HASH, params={"hash": _hash(secret)}).first()


def add_token(
    tx: Transaction,
    project_id: int,
    name: str,
    role: str,
    secret: str,
    *,
    lifetime: float | None = None,
    is_session: bool = False,
    parent_id: int | None = None,
) -> Token:
    token = Token(
        project_id=project_id,
        name=name,
        role=role,
        secret_hash=_hash(secret),
        is_session=is_session,
        parent_id=parent_id,
        created_at=tx.now,
        expires_at=None if lifetime is None else tx.now + lifetime,
    )
    tx.add(token)
    tx.flush()
    return token


def _visible_to(caller: Caller) -> SelectOfScalar[Token]:
    """The oldest first, without board sessions."""
    own = select(Token).where(Token.project_id == caller.project_id, ~col(Token.is_session))
    return own.order_by(col(Token.id))


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: dict[str, tuple[Caller, float]] = {}

    def recently_checked(self, secret: str) -> Caller | None:
        """Answers from memory only, so it is safe to call on the event loop."""
        caller, valid_until = self._cache.get(secret, (None, 0.0))
        return caller if self._database.clock() < valid_until else None

    def check(self, secret: str) -> Caller | None:
        with self._database.read() as tx:
            token = find_token(tx, secret)
        if token is None or (token.expires_at is not None and token.expires_at <= tx.now):
            return None
        if len(self._cache) >= _CACHE_SIZE:
            self._cache.clear()
        caller = Caller(token.id, token.project_id, token.name, token.role)
        self._cache[secret] = caller, min(tx.now + _CACHE_SECONDS, token.expires_at or float("inf"))
        return caller

    def create(self, caller: Caller, name: str, role: Role, lifetime: float | None) -> NewToken:
        secret = new_secret()
        with self._database.write() as tx:
            token = add_token(tx, caller.project_id, name, role, secret, lifetime=lifetime)
            audit.record(
                tx, caller.project_id, caller.name, "token.create", token.id, name=name, role=role
            )
        return NewToken(token=secret, **TokenView.model_validate(token).model_dump())

    def list(self, caller: Caller) -> list[TokenView]:
        with self._database.read() as tx:
            return [TokenView.model_validate(token) for token in tx.exec(_visible_to(caller))]

    def page(self, caller: Caller, paging: Paging) -> Page[TokenView]:
        query = _visible_to(caller)
        if position := paging.position():
            query = query.where(Token.id > position[1])
        with self._database.read() as tx:
            rows = tx.exec(query.limit(paging.limit + 1)).all()
        tokens, cursor = paging.cut(rows, lambda token: (0, token.id))
        return Page(items=[TokenView.model_validate(token) for token in tokens], next=cursor)

    def revoke(self, caller: Caller, token_id: int) -> None:
        with self._database.write() as tx:
            token = tx.get(Token, token_id)
            if token is None or token.project_id != caller.project_id:
                raise NotFoundError(f"there is no token {token_id}")
            if token.id == caller.token_id:
                raise ConflictError("a token cannot revoke itself. Use another admin token")
            tx.delete(token)
            audit.record(
                tx, caller.project_id, caller.name, "token.revoke", token.id, name=token.name
            )
        self._cache.clear()

    def open_session(self, caller: Caller, lifetime: float) -> str:
        """A secret with the caller's rights, that ends no later than the token behind it."""
        secret = new_secret()
        with self._database.write() as tx:
            token = tx.get_one(Token, caller.token_id)
            parent = tx.get_one(Token, token.parent_id or token.id)
            if parent.expires_at is not None:
                lifetime = min(lifetime, parent.expires_at - tx.now)
            add_token(
                tx,
                parent.project_id,
                parent.name,
                parent.role,
                secret,
                lifetime=lifetime,
                is_session=True,
                parent_id=parent.id,
            )
        return secret

    def close_session(self, secret: str) -> None:
        with self._database.write() as tx:
            if (token := find_token(tx, secret)) and token.is_session:
                tx.delete(token)
        self._cache.pop(secret, None)
