"""Prints each figure beside its target."""

from math import ceil


class Report:
    def __init__(self):
        self.missed = 0

    def figure(self, name, value, unit, *, at_least=None, under=None):
        line = (
            f"{name:<58}{value:>10,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit:<11}"
        )
        if at_least is not None or under is not None:
            is_met = value >= at_least if under is None else value < under
            target = f"at least {at_least:,}" if under is None else f"under {under:,}"
            line += f"{target:<18}{'met' if is_met else 'MISSED'}"
            self.missed += not is_met
        print(line, flush=True)


def percentile(values, percent):
    return sorted(values)[ceil(len(values) * percent / 100) - 1]
