"""The settings that come from the environment."""

import os
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

POSTGRES_URL_FORM = (
    "postgresql://user:password@host:5432/keelwatch, with any @ in the password as %40"
)


def is_postgres_url(text: str) -> bool:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        return False
    return url.drivername in ("postgresql", "postgres") and "@" not in (url.host or "")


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
        if url and not is_postgres_url(url.get_secret_value()):
            raise ValueError(f"write it like {POSTGRES_URL_FORM}")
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
