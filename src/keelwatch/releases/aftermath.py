"""Whether traffic really left a bad release, and whether completion came back."""

from keelwatch.evaluation.report import percent
from keelwatch.metrics.figures import COMPLETED
from keelwatch.releases import intervals, samples
from keelwatch.releases.evidence import MIN_RUNS, MISSED_RUNS
from keelwatch.releases.measures import settled_part
from keelwatch.releases.odds import Count
from keelwatch.releases.views import Aftermath
from keelwatch.store.database import Transaction
from keelwatch.store.tables.releases import Release

_RUNS_SINCE = 1000
# The release's share of the traffic is taken from its last runs, among this many of the service's.
_OWN_RUNS, _RUNS_BEFORE = 20, 200
# Recovery is judged on at least and at most this many of the latest runs.
_LEAST_TO_RECOVER, _MOST_TO_RECOVER = 30, 200


def observe(tx: Transaction, release: Release, margin: float) -> Aftermath:
    own = samples.last_runs(tx, release, _OWN_RUNS)
    last_at = own[-1].started_at if own else 0.0
    since = [run for run in samples.traffic(tx, release, _RUNS_SINCE) if run.started_at > last_at]
    before = samples.traffic(tx, release, _RUNS_BEFORE, last_at)
    before = [run for run in before if run.started_at >= own[0].started_at]
    share = sum(samples.belongs(run, release) for run in before) / len(before) if before else 1.0
    # A small canary is often absent from a few dozen runs without having been withdrawn.
    has_moved = len(since) == _RUNS_SINCE or (
        len(since) >= MIN_RUNS and len(since) * share >= MISSED_RUNS
    )

    settled = settled_part([(True, run) for run in since]) if has_moved else []
    results = [run.outcome in COMPLETED for _, run in settled if run.outcome]
    latest = Count.of(bytes(results[-_MOST_TO_RECOVER:]))
    expected = release.baseline_completion
    has_recovered = (
        expected is not None
        and latest.runs >= _LEAST_TO_RECOVER
        and latest.good >= (expected - margin) * latest.runs
    )

    summary = f"There is no sign yet that traffic has left {release.name}"
    if has_moved:
        summary = f"Traffic has left {release.name}: it had none of the last {len(since):,} runs"
    if latest.runs:
        verb = "is back at" if has_recovered else "since then is"
        summary += f". Task completion {verb} {percent(latest.rate)} over {latest.runs} runs"
        summary += "" if expected is None else f", against {percent(expected)} before"
    return Aftermath(
        traffic_moved=has_moved,
        runs_since=len(since),
        completion=intervals.of_share(latest),
        recovered=has_recovered,
        summary=summary,
    )
