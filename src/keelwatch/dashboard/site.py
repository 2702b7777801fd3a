"""Which page a URL leads to, and what the browser is sent for it."""

import logging
from collections.abc import Callable
from typing import Any

from keelwatch.api.errors import NotFoundError, RequestError
from keelwatch.api.times import rfc3339
from keelwatch.dashboard.elements import h
from keelwatch.dashboard.frame import frame
from keelwatch.dashboard.pages import (
    incident,
    incidents,
    overview,
    release,
    releases,
    rules,
    run,
    runs,
    settings,
    tools,
)
from keelwatch.dashboard.visit import Screen, Visit
from keelwatch.dashboard.widgets import empty, link
from keelwatch.dashboard.words import capitalised
from keelwatch.store.database import StoreUnavailableError

log = logging.getLogger(__name__)

Page = Callable[[Visit], Screen]

_PAGES: dict[str, Page] = {
    "": overview.page,
    "incidents": incidents.page,
    "runs": runs.page,
    "tools": tools.page,
    "releases": releases.page,
    "rules": rules.page,
    "settings": settings.page,
}
_DETAIL_PAGES: dict[str, Page] = {
    "incidents": incident.page,
    "runs": run.page,
    "releases": release.page,
}
# A long period hardly moves, and costs more to add up.
_REFRESH_SECONDS = {900: 5, 86400: 10}
_SLOWEST_REFRESH = 30
_OUR_FAULT = "Keelwatch failed to draw this page. The cause is in the server's log"


def view(visit: Visit) -> dict[str, Any]:
    try:
        screen = _page(visit)(visit)
        refresh = screen.refresh or _refresh(visit)
    except RequestError as error:
        screen, refresh = _refusal(visit, error), _SLOWEST_REFRESH
    except StoreUnavailableError:
        raise  # The browser keeps what it has, and marks it as stale.
    except Exception:
        log.exception("the board could not draw a page")
        screen, refresh = _refusal(visit, RequestError(_OUR_FAULT)), _SLOWEST_REFRESH
    return {
        "title": f"{screen.title} · Keelwatch",
        "refresh": refresh,
        "at": rfc3339(visit.now)[11:19],
        "tree": frame(visit, screen),
    }


def _page(visit: Visit) -> Page:
    page = (_DETAIL_PAGES if visit.subject or "id" in visit.params else _PAGES).get(visit.section)
    if page is None:
        raise NotFoundError("there is no such page")
    return page


def _refresh(visit: Visit) -> int:
    since, _ = visit.filters.period(visit.now)
    length = round(visit.now - (since or 0))
    return next((s for most, s in _REFRESH_SECONDS.items() if length <= most), _SLOWEST_REFRESH)


def _refusal(visit: Visit, error: RequestError) -> Screen:
    title = "Not found" if isinstance(error, NotFoundError) else "This cannot be shown"
    section = visit.section if visit.section in _PAGES else ""
    way_out = link(
        f"Back to {section or 'the overview'}", f"{visit.backend.links.prefix}/ui/{section}"
    )
    return Screen(title, h("section.card", empty(capitalised(str(error)), way_out)))
