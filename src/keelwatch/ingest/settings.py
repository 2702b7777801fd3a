"""The sections of the configuration that say what a project may send, and what is kept of it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from keelwatch.rules.sections import AnyCase, Listed, Section
from keelwatch.runs.masking import compile_pattern


def _pattern(pattern: str) -> str:
    if compile_pattern(pattern).fullmatch(""):
        raise ValueError("this pattern matches empty text, so it would match everywhere")
    return pattern


class ContentSettings(Section):
    store: Annotated[Literal["masked", "raw", "none"], AnyCase] = "masked"
    """`raw` turns the built-in masks off. With `none`, loops are still detected."""
    mask: Annotated[tuple[Annotated[str, AfterValidator(_pattern)], ...], Listed] = ()
    """Patterns of your own to hide, in RE2 syntax."""


class Limits(Section):
    """Each holds for one project on one node."""

    events_per_second: int = Field(default=100_000, ge=1)
    services: int = Field(default=5000, ge=1)
    """How many different ones in a day. The same number holds for environments and releases."""
    tools: int = Field(default=20_000, ge=1)
    """The same number holds for models and score names."""
    labels: int = Field(default=2000, ge=1)
    """Names, not values."""


class IntakeSections(Section):
    content: ContentSettings = ContentSettings()
    limits: Limits = Limits()

    def over(self, fallback: "IntakeSections") -> "IntakeSections":
        """These sections, with the other's in place of those that were not written."""
        if self is fallback:
            return self
        sources = {
            name: self if name in self.model_fields_set else fallback
            for name in ("content", "limits")
        }
        return IntakeSections.model_construct(
            **{name: getattr(s, name) for name, s in sources.items()}
        )
