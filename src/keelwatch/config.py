"""The configuration file as a whole. Each package defines its own sections."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from keelwatch.access.projects import DEFAULT_PROJECT, NAME_PATTERN
from keelwatch.access.settings import Provider
from keelwatch.control.settings import ControlSections
from keelwatch.incidents.paging.settings import PagingSections
from keelwatch.ingest.settings import IntakeSections
from keelwatch.operations.retention.settings import Retention
from keelwatch.releases.settings import ReleaseSections
from keelwatch.rules import yaml_file


class ProjectConfig(PagingSections, ControlSections, ReleaseSections, IntakeSections):
    """One project's rules and channels."""


class Config(ProjectConfig):
    """The main file: the default project's, with what holds for the whole server."""

    projects: dict[Annotated[str, Field(pattern=NAME_PATTERN)], Path] = Field(default_factory=dict)
    """The file of each other project, relative to this one."""
    retention: Retention = Field(default_factory=Retention)
    sign_in: Provider | None = None
    """An OpenID Connect provider for the board."""

    @field_validator("projects")
    @classmethod
    def _leaves_out_the_default(cls, projects: dict[str, Path]) -> dict[str, Path]:
        if DEFAULT_PROJECT in projects:
            raise ValueError(
                f"this file is the project {DEFAULT_PROJECT!r} already. Remove that line"
            )
        return projects

    def project_files(self, own_path: Path | None) -> dict[str, Path]:
        if own_path is None:
            return {}
        return {name: own_path.parent / path for name, path in self.projects.items()}


def load_config(path: Path | None) -> Config:
    """The files of other projects are checked too."""
    if path is None:
        return Config()
    config = yaml_file.load(yaml_file.read_text(path), Config, name=str(path))
    for file in config.project_files(path).values():
        yaml_file.load(yaml_file.read_text(file), ProjectConfig, name=str(file))
    return config
