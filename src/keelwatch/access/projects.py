"""Projects. Each has its own tokens, rules, channels and data, and sees no other's."""

from sqlmodel import col, select

from keelwatch.access import audit
from keelwatch.access.tokens import add_token, new_secret
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.access import Project

DEFAULT_PROJECT = "default"
NAME_PATTERN = r"^[a-z0-9][a-z0-9_.-]{0,62}$"


def ensure_project(tx: Transaction, name: str) -> int:
    project = tx.exec(select(Project).where(Project.name == name)).first()
    if project is None:
        project = Project(name=name, created_at=tx.now)
        tx.add(project)
        tx.flush()
    return project.id


class Projects:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._names: dict[int, str] = {}

    def name_of(self, project_id: int) -> str:
        if project_id not in self._names:
            self._names = self.all()
        return self._names[project_id]

    def all(self) -> dict[int, str]:
        with self._database.read() as tx:
            return dict(tx.exec(select(Project.id, Project.name).order_by(col(Project.id))).all())

    def new_admin_token(self, name: str, actor: str) -> str:
        """Creates the project if need be. No token of another project may do this."""
        secret = new_secret()
        with self._database.write() as tx:
            project_id = ensure_project(tx, name)
            token = add_token(tx, project_id, f"{name} admin", "admin", secret)
            audit.record(
                tx, project_id, actor, "token.create", token.id, name=token.name, role="admin"
            )
        return secret
