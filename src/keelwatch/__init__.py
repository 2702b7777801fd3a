"""Keelwatch: incident management and observability for AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keelwatch.sdk.backend.recording import Recording as Recording
    from keelwatch.sdk.client import Client as Client
    from keelwatch.sdk.errors import BudgetSpent as BudgetSpent
    from keelwatch.sdk.errors import CallBlocked as CallBlocked
    from keelwatch.sdk.errors import RunKilled as RunKilled
    from keelwatch.sdk.errors import TaskFailed as TaskFailed
    from keelwatch.sdk.errors import ToolTimeout as ToolTimeout
    from keelwatch.sdk.memory import Memory as Memory
    from keelwatch.sdk.run import Run as Run
    from keelwatch.sdk.run import current_run as current_run
    from keelwatch.sdk.supervision import Task as Task
    from keelwatch.sdk.supervision import supervise as supervise
    from keelwatch.sdk.tools import Backoff as Backoff
    from keelwatch.sdk.tools import Call as Call
    from keelwatch.sdk.verifier import Verifier as Verifier

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "client": ("Client",),
    "errors": ("BudgetSpent", "CallBlocked", "RunKilled", "TaskFailed", "ToolTimeout"),
    "memory": ("Memory",),
    "backend.recording": ("Recording",),
    "run": ("Run", "current_run"),
    "supervision": ("Task", "supervise"),
    "tools": ("Backoff", "Call"),
    "verifier": ("Verifier",),
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def __getattr__(name: str) -> Any:
    """The SDK loads on first use, so that neither an import nor the server pays for it."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'keelwatch' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"keelwatch.sdk.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*_MODULE_OF, "__version__"})
