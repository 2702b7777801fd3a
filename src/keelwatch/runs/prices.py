"""What model calls cost: the configuration's prices first, then those bundled with genai-prices."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING, Any

from keelwatch.runs.events import MAX_DOLLARS, Metered, ModelCall

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Bundled prices change by date and by time of day, and never within a quarter of an hour.
_PERIOD = 900
_KINDS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# An API answers with the dated name of the model that it was asked for.
_DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars per million tokens. Cached tokens with no price of their own cost as input does."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    per_call: float = 0.0

    def of(self, usage: Metered) -> float:
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        uncached = (usage.input_tokens or 0) - read - written
        per_million = (
            (uncached * self.input if uncached > 0 else 0.0)
            + (usage.output_tokens or 0) * self.output
            + read * (self.input if self.cache_read is None else self.cache_read)
            + written * (self.input if self.cache_write is None else self.cache_write)
        )
        dollars = per_million / 1e6 + self.per_call
        return dollars if dollars < MAX_DOLLARS else MAX_DOLLARS


@dataclass(frozen=True)
class Prices:
    # By model name in lower case, with * as a wildcard.
    overrides: Mapping[str, Price] = field(default_factory=dict)

    def cost_of(self, usage: Metered, at: float) -> float | None:
        """Dollars for a call made at `at`. None for an unknown model, or with no token counts."""
        if not usage.model or (usage.input_tokens is None and usage.output_tokens is None):
            return None
        if self.overrides and (price := self._override(usage.model.lower())):
            return price.of(usage)
        # A tier goes by the size of one prompt, which a total of many calls does not tell.
        prompt = (usage.input_tokens or 0) if type(usage) is ModelCall else 0
        for above, price in _tiers(usage.model, usage.provider, int(at / _PERIOD)):
            if prompt > above:
                return price.of(usage)
        return None

    def _override(self, model: str) -> Price | None:
        matching = (price for name, price in self.overrides.items() if fnmatchcase(model, name))
        own = self.overrides.get(model) or self.overrides.get(_DATE.sub("", model))
        return own or next(matching, None)


@lru_cache(maxsize=4096)
def _tiers(model: str, provider: str | None, period: int) -> list[tuple[float, Price]]:
    """The price for prompts above each size, the largest first."""
    info = _look_up(model, provider)
    if info is None:
        return []
    listed = info.get_prices(datetime.fromtimestamp(period * _PERIOD, UTC))
    rates = [getattr(listed, kind) for kind in _KINDS]
    if vars(listed) and all(rate is None for rate in rates):
        return []  # Not paid for by the token. A model with no price at all is free.
    starts = {tier.start for rate in rates for tier in getattr(rate, "tiers", ())}
    per_call = (_rate(listed.requests_kcount, 0) or 0.0) / 1000
    tiers = []
    for above in sorted({-inf, *starts}, reverse=True):
        prompt, output, read, write = (_rate(rate, above) for rate in rates)
        tiers.append((above, Price(prompt or 0.0, output or 0.0, read, write, per_call)))
    return tiers


def _rate(listed: Any, above: float) -> float | None:
    if not hasattr(listed, "tiers"):
        return None if listed is None else float(listed)
    reached = [tier.price for tier in listed.tiers if tier.start <= above]
    return float(reached[-1] if reached else listed.base)


@lru_cache(maxsize=4096)
def _look_up(model: str, provider: str | None) -> "ModelInfo | None":
    """Frameworks often name the provider wrongly, or as a prefix of the model."""
    from genai_prices.data_snapshot import get_snapshot

    guesses = [(model, provider), (model, provider and provider.partition(".")[0]), (model, None)]
    for separator in "/:":
        prefix, _, rest = model.partition(separator)
        if rest:
            guesses += [(rest, prefix), (rest, None)]
    if model.partition(".")[0].isalpha() and "." in model:  # Such as us.amazon.nova-pro-v1:0.
        guesses.append((model, "aws"))
    for name, seller in guesses:
        with suppress(LookupError):
            return get_snapshot().find_provider_model(name, None, seller or None, None)[1]
    return None
