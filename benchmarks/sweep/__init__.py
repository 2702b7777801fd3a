"""Times every feature through each interface, on a small input and on one ten times as large.

Each module here has `measure(laps)`, which builds its input in proportion to `laps.size`.
"""

import os
from importlib import import_module
from pkgutil import iter_modules

from benchmarks.support.laps import Laps


def main():
    missed = 0
    print("| Feature | Through | Large input | Small, ms | Large, ms |\n" + "| --- " * 5 + "|")
    areas = os.environ.get("AREAS", "").split() or [area.name for area in iter_modules(__path__)]
    for area in areas:
        small, large = Laps(size=1), Laps(size=10)
        for laps in (small, large):
            import_module(f"{__name__}.{area}").measure(laps)
        for (feature, interface), lap in large.taken.items():
            before = small.taken[feature, interface]
            is_missed = before.is_over_limit or lap.is_over_limit or lap.outgrows(before, times=10)
            missed += is_missed
            cells = [feature, interface, lap.load, f"{before.ms:,.0f}", f"{lap.ms:,.0f}"]
            print(f"| {' | '.join(cells)} |{' MISSED' if is_missed else ''}", flush=True)
    return missed
