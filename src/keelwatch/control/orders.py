"""Reads from the store what each service's agents must be told."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, select
from sqlmodel import col
from sqlmodel import select as select_rows
from xxhash import xxh3_64_hexdigest

from keelwatch.control.settings import ControlSections
from keelwatch.incidents import directives, holds
from keelwatch.rules.orders import BY_OPERATOR, PAUSE, Instruction, Orders, Standing
from keelwatch.store import bulk
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.directives import DIRECTIVE_IS_PENDING, Directive, Hold
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident
from keelwatch.store.tables.runs import RunRow

# Any beyond these reach their run in the reply to its next events or heartbeat.
MAX_DIRECTIVES = 1000

_PENDING = (
    select(
        *map(col, (Directive.project_id, RunRow.service, RunRow.environment)),
        *map(col, (Directive.fired_at, Directive.position, Directive.id, RunRow.run_id)),
        *map(col, (Directive.action, Directive.rule, Directive.reason, Directive.argument)),
        col(Directive.tool),
    )
    .join(RunRow, col(RunRow.key) == Directive.run_key)
    .where(DIRECTIVE_IS_PENDING, col(Directive.rule).in_(bindparam("rules", expanding=True)))
    .order_by(col(Directive.expires_at).desc())
    .limit(10 * MAX_DIRECTIVES)
)
_FIRING = select_rows(Incident).where(
    INCIDENT_IS_UNRESOLVED, Incident.kind == "window", col(Incident.cleared_as).is_(None)
)


class Audience(NamedTuple):
    project_id: int
    service: str
    environment: str


class VersionedOrders:
    """An audience's orders. Its version comes from its content, so every node gives the same."""

    def __init__(self, orders: Orders, policy: bytes) -> None:
        self._policy, self._policy_version = policy, xxh3_64_hexdigest(policy)
        self.version = f"{self._policy_version}.{xxh3_64_hexdigest(msgspec.json.encode(orders))}"
        self._orders = msgspec.structs.replace(orders, version=self.version)

    def body_for(self, known_version: str) -> bytes:
        return (
            self._without_policy
            if known_version.startswith(self._policy_version)
            else self._with_policy
        )

    @cached_property
    def _without_policy(self) -> bytes:
        return msgspec.json.encode(self._orders)

    @cached_property
    def _with_policy(self) -> bytes:
        policy = msgspec.json.decode(self._policy)
        return msgspec.json.encode(msgspec.structs.replace(self._orders, policy=policy))


class OrderReader:
    def __init__(self, database: Database, config_of: Callable[[int], ControlSections]) -> None:
        self._database = database
        self._config_of = config_of
        self._policies: dict[Audience, tuple[ControlSections, bytes]] = {}

    def read(self, audiences: Collection[Audience]) -> dict[Audience, VersionedOrders]:
        """The same few queries, however many agents listen."""
        configs = {p: self._config_of(p) for p in {a.project_id for a in audiences}}
        with self._database.read() as tx:
            pending = _pending(tx, configs.values())
            firing: dict[Audience, list[Incident]] = defaultdict(list)
            for row in tx.exec(_FIRING.order_by(col(Incident.id))):
                firing[Audience(row.project_id, row.service, row.environment)].append(row)
            in_force = {p: holds.in_force(tx, p) for p in configs}

        latest, policies = {}, {}
        for audience in audiences:
            config = configs[audience.project_id]
            known = self._policies.get(audience)
            if known is None or known[0] is not config:
                known = config, msgspec.json.encode(config.for_agents(*audience[1:]))
            policies[audience] = known
            own = [h for h in in_force[audience.project_id] if h.covers(*audience[1:])]
            orders = Orders(
                directives=pending[audience][-MAX_DIRECTIVES:],
                standing=list(_standing(firing[audience], own, config)),
                suspended=[holds.as_suspended(hold) for hold in own if hold.kind != PAUSE],
            )
            latest[audience] = VersionedOrders(orders, known[1])
        self._policies = policies
        return latest


def _pending(
    tx: Transaction, configs: Iterable[ControlSections]
) -> dict[Audience, list[Instruction]]:
    """Only directives that no event caused. The reply to that event has carried the others.

    Each change wakes every agent of the service, so these must stay rare.
    """
    rules = sorted({BY_OPERATOR}.union(*(config.rules_on_the_clock for config in configs)))
    pending = defaultdict(list)
    for row in sorted(bulk.fetch(tx, _PENDING, rules=rules), key=lambda row: row[3:6]):
        pending[Audience(*row[:3])].append(Instruction(*row[5:]))
    return pending


def _standing(
    incidents: Sequence[Incident], in_force: Sequence[Hold], config: ControlSections
) -> Iterator[Standing]:
    yield from (holds.as_standing(hold) for hold in in_force if hold.kind == PAUSE)
    for incident in incidents:
        rule = config.window_rules.get(incident.rule)
        if rule and not holds.suspension_of(
            in_force, incident.rule, incident.service, incident.environment
        ):
            tool = directives.tool_of(incident)
            for action in rule.agent_actions:
                yield Standing(
                    occurrence=incident.uid,
                    action=action.name,
                    rule=incident.rule,
                    reason=incident.cause,
                    argument=action.argument,
                    tool=tool,
                    release=None if tool else incident.subject or None,
                    agent=rule.match.agent,
                    labels=rule.match.labels,
                )
