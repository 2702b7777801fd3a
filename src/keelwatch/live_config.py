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


@dataclass(frozen=True)
class _Loaded(Generic[Sections]):
    config: Sections
    engine: Engine
    at: float


class _Followed(Generic[Sections]):
    """One file. With no path, the defaults."""

    def __init__(self, path: Path | None, model: type[Sections], clock: Clock) -> None:
        self.path = path
        # Why the file as it is now is not in force.
        self.problem: str | None = None
        self._model = model
        self._clock = clock
        self._version = self._noticed = self._file_version()
        self.loaded = self._load(yaml_file.read_text(path) if path else "")

    def has_settled_on_a_change(self) -> bool:
        """A change must be seen twice, so that a half-written file is never read."""
        version, noticed = self._file_version(), self._noticed
        self._noticed = version
        return version == noticed != self._version

    def read_again(self) -> _Loaded[Sections] | None:
        if self.path is None:
            return None
        self._version = self._file_version()
        text = yaml_file.read_text(self.path)
        if not text.strip():
            # More likely a failed write than a wish to drop every channel.
            problem = yaml_file.Problem(1, 1, "the file is empty. For the defaults, write {}")
            raise yaml_file.FileError(str(self.path), [problem])
        return self._load(text)

    def _load(self, text: str) -> _Loaded[Sections]:
        config = yaml_file.load(text, self._model, name=str(self.path))
        return _Loaded(config, Engine(config), self._clock())

    def _file_version(self) -> tuple[int, int, int] | None:
        try:
            status = self.path.stat() if self.path else None
        except OSError:
            return None
        return (status.st_ino, status.st_mtime_ns, status.st_size) if status else None


class LiveConfig:
    """The main file is the default project's. A project with no file has no channels."""

    def __init__(self, path: Path | None, clock: Clock, name_of: Callable[[int], str]) -> None:
        self.path = path
        self._clock = clock
        self._name_of = name_of
        self._lock = threading.Lock()
        self._main = _Followed(path, Config, clock)
        self._unlisted = _Followed(None, ProjectConfig, clock)
        self._projects: dict[str, _Followed[ProjectConfig]] = {}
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

    def _files(self) -> list[_Followed[Any]]:
        return [self._main, *self._projects.values()]

    def _file(self, project_id: int) -> _Followed[Any]:
        name = self._name_of(project_id)
        return self._main if name == DEFAULT_PROJECT else self._projects.get(name, self._unlisted)

    def _reload(self, file: _Followed[Any]) -> None:
        with self._lock:
            try:
                loaded = file.read_again()
                if loaded and file is self._main:
                    self._projects = self._files_of(loaded.config)
            except yaml_file.FileError as error:
                file.problem = str(error)
                log.error("the configuration was not reloaded, and the old one stays:\n%s", error)
                return
            if loaded:
                file.loaded, file.problem = loaded, None
                log.info("reloaded %s: %d rules", file.path, len(loaded.config.incidents))

    def _files_of(self, main: Config) -> dict[str, _Followed[ProjectConfig]]:
        files = {}
        for name, path in main.project_files(self.path).items():
            known = self._projects.get(name)
            is_same = known is not None and known.path == path
            files[name] = (
                known if known and is_same else _Followed(path, ProjectConfig, self._clock)
            )
        return files
