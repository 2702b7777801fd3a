"""Turns whatever a tool takes or returns into JSON that is equal when the values are."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count, islice
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import msgspec
from pydantic import BaseModel
from xxhash import xxh3_64_hexdigest

from keelwatch.runs.events import MAX_LABELS, MAX_NAME_LENGTH

_MAX_DEPTH = 40
_MAX_OBJECTS = 2000
_MAX_REPR = 500
_REMEMBERED_OBJECTS = 64
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")

_encode = msgspec.json.Encoder(order="sorted").encode
# Holding on to an object keeps its address from being given to another.
_numbered: OrderedDict[int, tuple[object, int]] = OrderedDict()
_numbers = count(1)


def as_json(value: object) -> msgspec.Raw:
    """Never fails. None becomes an explicit null, which is content, unlike a missing field."""
    with suppress(Exception):
        return msgspec.Raw(_encode(value))
    try:
        return msgspec.Raw(_encode(_Walk().plain(value, 0)))
    except Exception:
        return msgspec.Raw(_encode(_by_identity(value)))


def as_text(value: object, most: int | None = None) -> str:
    """Text that any store takes."""
    return str(value)[:most].encode(errors="replace").decode().replace("\0", "\ufffd")


def as_name(value: object) -> str | None:
    return None if value is None else as_text(value, MAX_NAME_LENGTH) or None


def as_labels(labels: Mapping[str, object]) -> dict[str, Any] | None:
    given = ((as_name(name), value) for name, value in labels.items() if value is not None)
    return {
        name: value if isinstance(value, bool) else as_text(value, 1024)
        for name, value in islice(given, MAX_LABELS)
        if name
    } or None


def describe_error(error: BaseException) -> str:
    try:
        message = _ADDRESS.sub("", as_text(error))
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _by_identity(value: object) -> str:
    """For an object whose state cannot be read: equal to itself, and to nothing else."""
    _, number = _numbered[id(value)] = _numbered.pop(id(value), (value, next(_numbers)))
    if len(_numbered) > _REMEMBERED_OBJECTS:
        with suppress(KeyError):
            _numbered.popitem(last=False)
    return f"<{type(value).__name__} {number}>"


class _Walk:
    """An object that is not data is shown as its repr and a hash of its state.

    A repr alone can hold an address or leave out what differs, and the state may hold secrets.
    """

    def __init__(self) -> None:
        self._path: set[int] = set()
        self._objects_left = _MAX_OBJECTS
        self._is_hashing = False

    def plain(self, value: Any, depth: int) -> Any:
        if value is None or type(value) in (bool, int, float):
            return value
        if isinstance(value, str):
            return as_text(value)
        if id(value) in self._path:
            return "<cycle>"
        if depth > _MAX_DEPTH:
            return _by_identity(value)
        self._path.add(id(value))
        try:
            return self._container(value, depth + 1)
        finally:
            self._path.remove(id(value))

    def _container(self, value: Any, depth: int) -> Any:
        if isinstance(value, BaseModel):
            value = dict(value)
        if isinstance(value, Mapping):
            return {self._key(key, depth): self.plain(item, depth) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.plain(item, depth) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((self.plain(item, depth) for item in value), key=_encode)
        with suppress(Exception):
            return msgspec.Raw(_encode(value))
        return self._object(value, depth)

    def _key(self, key: object, depth: int) -> str:
        plain = self.plain(key, depth)
        return plain if isinstance(plain, str) else _encode(plain).decode()

    def _object(self, value: Any, depth: int) -> Any:
        if isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType):
            return f"<{getattr(value, '__qualname__', value.__name__)}>"
        if self._is_hashing:
            self._objects_left -= 1
            if self._objects_left < 0:
                raise OverflowError("too many objects")
            return self._state(value, depth)
        self._is_hashing, self._objects_left = True, _MAX_OBJECTS
        try:
            fingerprint = xxh3_64_hexdigest(_encode(self._state(value, depth)))
            return f"{_ADDRESS.sub('', as_text(repr(value), _MAX_REPR))} #{fingerprint[:12]}"
        except Exception:
            return _by_identity(value)
        finally:
            self._is_hashing = False

    def _state(self, value: Any, depth: int) -> Any:
        """What pickle would save of it."""
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:
            return _by_identity(value)
        parts = [recipe] if isinstance(recipe, str) else islice(recipe, 1, 5)
        return self.plain([list(p) if isinstance(p, Iterator) else p for p in parts], depth)
