"""The settings that come from the environment, and the configuration file as a whole."""

import os
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from keelwatch.access.bootstrap import DEFAULT_PROJECT
from keelwatch.access.projects import NAME_PATTERN
from keelwatch.access.single_sign_on import Provider
from keelwatch.control.settings import ControlSections
from keelwatch.incidents.paging.settings import PagingSections
from keelwatch.ingest.settings import IntakeSections
from keelwatch.operations.retention.settings import Retention
from keelwatch.releases.settings import ReleaseSections
from keelwatch.rules import yaml_file


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "keelwatch")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="KEELWATCH_", env_ignore_empty=True, hide_input_in_errors=True
    )

    data_dir: Path = Field(default_factory=default_data_dir)
    database_url: SecretStr | None = None
    admin_token: SecretStr | None = None
    public_url: str | None = None
    log_format: Literal["text", "json"] = "text"

    @property
    def store(self) -> Path | str:
        return (
            self.database_url.get_secret_value()
            if self.database_url
            else self.data_dir / "keelwatch.db"
        )

    def make_data_dir(self) -> None:
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.data_dir.chmod(0o700)

    @field_validator("data_dir")
    @classmethod
    def _is_absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()

    @field_validator("database_url")
    @classmethod
    def _is_supported(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError("write it like postgresql://user:password@host/keelwatch")
        return url

    @field_validator("admin_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is None:
            return None
        text = token.get_secret_value().strip()
        if not text or not text.isascii() or not text.isprintable():
            raise ValueError("a token is made of printable ASCII characters")
        return SecretStr(text)

    @field_validator("public_url")
    @classmethod
    def _is_a_base_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url.strip())
        if (
            parts.scheme not in ("http", "https")
            or not parts.hostname
            or parts.query
            or parts.fragment
        ):
            raise ValueError("write it like https://ops.example.com/keelwatch")
        return parts.geturl().rstrip("/")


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
        return (
            {name: own_path.parent / path for name, path in self.projects.items()}
            if own_path
            else {}
        )


def load_config(path: Path | None) -> Config:
    """The files of other projects are checked too."""
    if path is None:
        return Config()
    config = yaml_file.load(yaml_file.read_text(path), Config, name=str(path))
    for file in config.project_files(path).values():
        yaml_file.load(yaml_file.read_text(file), ProjectConfig, name=str(file))
    return config
