"""The configuration in force for each project. A bad edit of a file changes nothing."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from keelwatch.access.projects import DEFAULT_PROJECT
from keelwatch.config import Config, ProjectConfig
from keelwatch.ingest.ledger import Engine
from keelwatch.ingest.settings import IntakeSections
from keelwatch.rules import yaml_file
from keelwatch.store.database import Clock

log = logging.getLogger(__name__)

Sections = TypeVar("Sections", bound=ProjectConfig)
_Versions = dict[Path, tuple[int, int, int] | None]


@dataclass(frozen=True)
class _Loaded(Generic[Sections]):
    text: str
    config: Sections
    engine: Engine
    at: float


class _File(Generic[Sections]):
    """What is in force of one file. With no path, the defaults."""

    def __init__(self, path: Path | None, model: type[Sections], clock: Clock) -> None:
        self.path = path
        # Why the file as it is now is not in force.
        self.problem: str | None = None
        self._model = model
        self._clock = clock
        # The versions of the files behind it: when they were last read, and at the last look.
        self._read_as: _Versions
        self._last_seen: _Versions
        self._watch()
        self.loaded = self._load(yaml_file.read_text(path) if path else "")

    def has_settled_on_a_change(self) -> bool:
        """A change must be seen twice, so that a half-written file is never read."""
        before = self._last_seen
        self._last_seen = {path: _version(path) for path in self._read_as}
        return self._last_seen == before != self._read_as

    def read_again(self) -> _Loaded[Sections]:
        assert self.path is not None
        self._watch()
        text = yaml_file.read_text(self.path)
        if not text.strip():
            # More likely a failed write than a wish to drop every channel.
            problem = yaml_file.Problem(1, 1, "the file is empty. For the defaults, write {}")
            raise yaml_file.FileError(str(self.path), [problem])
        return self._load(text)

    def note_failure(self, error: yaml_file.FileError) -> None:
        """The fault may be in a project's file that this one names. Mending that is a change."""
        self.problem, at_fault = str(error), Path(error.name)
        self._read_as = {at_fault: _version(at_fault)} | self._read_as

    def _watch(self) -> None:
        self._read_as = self._last_seen = {self.path: _version(self.path)} if self.path else {}

    def _load(self, text: str) -> _Loaded[Sections]:
        config = yaml_file.load(text, self._model, name=str(self.path))
        return _Loaded(text, config, Engine(config), self._clock())


def _version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


class LiveConfig:
    """The main file is the default project's. A project with no file has no channels."""

    def __init__(self, path: Path | None, clock: Clock, name_of: Callable[[int], str]) -> None:
        self.path = path
        self._clock = clock
        self._name_of = name_of
        self._lock = threading.Lock()
        self._main = _File(path, Config, clock)
        self._unlisted = _File(None, ProjectConfig, clock)
        self._projects: dict[str, _File[ProjectConfig]] = {}
        self._projects = self._files_of(self.main)

    @property
    def main(self) -> Config:
        return self._main.loaded.config

    def of(self, project_id: int) -> ProjectConfig:
        config: ProjectConfig = self._file(project_id).loaded.config
        return config

    def engine(self, project_id: int) -> Engine:
        return self._file(project_id).loaded.engine

    def intake(self, project_id: int) -> IntakeSections:
        """What a project's file does not say about content and limits, the main file does."""
        return self.of(project_id).over(self.main)

    def problem(self, project_id: int) -> str | None:
        return self._file(project_id).problem

    def loaded_at(self, project_id: int) -> float:
        return self._file(project_id).loaded.at

    def follow_files(self) -> None:
        for file in self._files():
            if file.has_settled_on_a_change():
                self._reload(file)

    def reload(self) -> None:
        for file in self._files():
            self._reload(file)

    def _files(self) -> list[_File[Any]]:
        return [self._main, *self._projects.values()] if self.path else []

    def _file(self, project_id: int) -> _File[Any]:
        name = self._name_of(project_id)
        return self._main if name == DEFAULT_PROJECT else self._projects.get(name, self._unlisted)

    def _reload(self, file: _File[Any]) -> None:
        with self._lock:
            try:
                loaded = file.read_again()
                if file is self._main:
                    self._projects = self._files_of(loaded.config)
            except yaml_file.FileError as error:
                file.note_failure(error)
                log.error("the configuration was not reloaded, and the old one stays:\n%s", error)
                return
            is_news = file is self._main or file.problem or loaded.text != file.loaded.text
            file.loaded, file.problem = loaded, None
            if is_news:
                log.info("reloaded %s: %d rules", file.path, len(loaded.config.incidents))

    def _files_of(self, main: Config) -> dict[str, _File[ProjectConfig]]:
        known = {(name, file.path): file for name, file in self._projects.items()}
        return {
            name: known.get((name, path)) or _File(path, ProjectConfig, self._clock)
            for name, path in main.project_files(self.path).items()
        }
