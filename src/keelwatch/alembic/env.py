from typing import Literal

from alembic import context
from sqlmodel import AutoString

from keelwatch.store.tables.base import Table


def _render(kind: str, item: object, _context: object) -> str | Literal[False]:
    return "sa.String()" if kind == "type" and isinstance(item, AutoString) else False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Table.metadata,
    render_as_batch=True,
    render_item=_render,
    transactional_ddl=True,
)
context.run_migrations()
