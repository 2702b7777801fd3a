"""The settings that come from the environment, and the configuration file as a whole."""

import logging
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from keelwatch.incidents.paging.settings import PagingSections
from keelwatch.ingest.ledger import Engine
from keelwatch.rules import yaml_file
from keelwatch.store.database import Clock

log = logging.getLogger(__name__)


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

    @property
    def store(self) -> Path | str:
        return (
            self.database_url.get_secret_value()
            if self.database_url
            else self.data_dir / "keelwatch.db"
        )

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


class Config(PagingSections):
    """Keelwatch's configuration file."""


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    return yaml_file.load(yaml_file.read_text(path), Config, name=str(path))


@dataclass(frozen=True)
class _Loaded:
    config: Config
    engine: Engine
    at: float


class LiveConfig:
    """The configuration in force. It follows its file, and a bad file changes nothing."""

    def __init__(self, path: Path | None, clock: Clock) -> None:
        self.path = path
        # Why the file as it is now is not in force.
        self.problem: str | None = None
        self._clock = clock
        self._lock = threading.Lock()
        self._version = self._noticed = self._file_version()
        self._loaded = self._load()

    @property
    def loaded_at(self) -> float:
        return self._loaded.at

    def of(self, project_id: int) -> Config:
        return self._loaded.config

    def engine(self, project_id: int) -> Engine:
        return self._loaded.engine

    def follow_file(self) -> None:
        """Reload once a change has been seen twice, so that a half-written file is never read."""
        version, noticed = self._file_version(), self._noticed
        self._noticed = version
        if version == noticed != self._version:
            self.reload()

    def reload(self) -> None:
        with self._lock:
            self._version = self._file_version()
            try:
                self._loaded = self._load(is_reload=True)
            except yaml_file.FileError as error:
                self.problem = str(error)
                log.error("the configuration was not reloaded, and the old one stays:\n%s", error)
            else:
                self.problem = None
                log.info("reloaded the configuration: %d rules", len(self._loaded.config.incidents))

    def _load(self, *, is_reload: bool = False) -> _Loaded:
        if is_reload and self.path and not yaml_file.read_text(self.path).strip():
            # More likely a failed write than a wish to drop every channel.
            problem = yaml_file.Problem(1, 1, "the file is empty. For the defaults, write {}")
            raise yaml_file.FileError(str(self.path), [problem])
        config = load_config(self.path)
        return _Loaded(config, Engine(config), self._clock())

    def _file_version(self) -> tuple[int, int, int] | None:
        try:
            status = self.path.stat() if self.path else None
        except OSError:
            return None
        return (status.st_ino, status.st_mtime_ns, status.st_size) if status else None
