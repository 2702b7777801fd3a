"""shipit-agent's event stream: its translation, and an adapter that reports it as it happens."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keelwatch.shipit.adapter import report as report


def __getattr__(name: str) -> Any:
    """The server uses the translation, and has no need of the SDK behind the adapter."""
    if name != "report":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from keelwatch.shipit.adapter import report

    return report
