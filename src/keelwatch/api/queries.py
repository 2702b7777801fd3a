"""The filters that reads take, and the pages that lists answer with."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from fastapi import Path
from pydantic import BaseModel, Field
from sqlmodel.sql.expression import SelectOfScalar

from keelwatch.api.errors import RequestError
from keelwatch.api.times import parse_moment
from keelwatch.store.database import Transaction

Item = TypeVar("Item")
Row = TypeVar("Row")
RowId = Annotated[int, Path(ge=0, le=2**63 - 1)]
Name = Annotated[str, Field(max_length=1024, pattern=r"^[^\x00]*$")]
_Position = tuple[float, Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]]


class Filters(BaseModel):
    service: Name | None = None
    environment: Name | None = None
    since: str | None = Field(default=None, description="A length of time such as `1h`, or a time.")
    until: str | None = Field(default=None, description="Like `since`. Default: no end.")

    def period(self, now: float) -> tuple[float | None, float | None]:
        return parse_moment(self.since, now), parse_moment(self.until, now, "until")


class Paging(BaseModel):
    limit: int = Field(default=100, ge=1, le=1000)
    cursor: str | None = Field(default=None, description="The `next` of the page before.")

    def position(self) -> tuple[float, int] | None:
        """The sort key of the last row of the page before."""
        if not self.cursor:
            return None
        try:
            return msgspec.json.decode(urlsafe_b64decode(self.cursor + "=="), type=_Position)
        except ValueError:
            raise RequestError("cursor must be the `next` of an earlier page") from None

    def cut(
        self, rows: Sequence[Row], sort_key: Callable[[Row], tuple[float, int]]
    ) -> tuple[Sequence[Row], str | None]:
        """Given up to `limit + 1` rows, the page's rows and the cursor of the next page."""
        if len(rows) <= self.limit:
            return rows, None
        return rows[: self.limit], cursor_at(sort_key(rows[self.limit - 1]))

    def newest_first(
        self, tx: Transaction, query: SelectOfScalar[Row], key: Any, view: Callable[[Row], Item]
    ) -> "Page[Item]":
        """One page of a table's rows, by its serial column `key`."""
        if position := self.position():
            query = query.where(key < position[1])
        rows = tx.exec(query.order_by(key.desc()).limit(self.limit + 1)).all()
        page, cursor = self.cut(rows, lambda row: (0, getattr(row, key.name)))
        return Page(items=list(map(view, page)), next=cursor)


def cursor_at(position: tuple[float, int]) -> str:
    return urlsafe_b64encode(msgspec.json.encode(position)).decode().rstrip("=")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None
