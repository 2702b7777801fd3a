"""Every release, with its verdict."""

from typing import Any

from keelwatch.api.queries import Page
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.visit import PLACE, Screen, Visit
from keelwatch.dashboard.widgets import (
    Column,
    ago,
    badge,
    card,
    code,
    csv_link,
    empty,
    link,
    muted,
    pager,
    place,
    stack,
    table,
)
from keelwatch.releases.releases import ReleaseQuery
from keelwatch.releases.views import ReleaseView

_PAGE_SIZE = 50


def matching(visit: Visit, **paging: Any) -> Page[ReleaseView]:
    """Of any age: the one in production may be months old."""
    wanted = visit.query(ReleaseQuery, since=None, until=None, **paging)
    return visit.backend.releases.search(visit.project, wanted)


def page(visit: Visit) -> Screen:
    def name(release: ReleaseView) -> Node:
        url = visit.release_url(release.service, release.environment, release.name)
        return stack(
            h("strong", link(release.name, url)), place(release.service, release.environment)
        )

    found = matching(visit, limit=_PAGE_SIZE)
    rows = table(
        found.items,
        Column("Release", name),
        Column("Verdict", lambda release: verdict_badge(release.verdict)),
        Column(
            "Finding",
            lambda release: release.finding or muted("Nothing to compare it with"),
            "wide.extra",
        ),
        Column("Against", lambda release: release.baseline, "extra"),
        Column("Model", lambda release: release.components.get("model"), "extra"),
        Column("Began", lambda release: ago(visit, release.began_at), "num"),
        key=lambda release: release.id,
        otherwise=empty(
            "No releases yet",
            "Send ",
            code("release"),
            " with your events, or run ",
            code("keelwatch releases mark"),
            ". Each release is judged against the one that it replaces.",
        ),
    )
    body = card(
        "Verdicts, newest first", rows, pager(visit, found.next), tools=csv_link(visit, "releases")
    )
    return Screen("Releases", body, PLACE, refresh=10)


def verdict_badge(verdict: str | None) -> Element:
    return badge(verdict or "baseline")
