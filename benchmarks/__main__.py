import sys
from importlib import import_module
from pkgutil import iter_modules

import benchmarks

# The others take long, or need a peer or recorded data, and are run by name.
USUAL = ["ingest", "paging"]


def main(chosen):
    suites = {module.name for module in iter_modules(benchmarks.__path__)}
    suites -= {"__main__", "support"}
    if unknown := set(chosen) - suites:
        return f"No benchmark is named {min(unknown)}. Choose from: {', '.join(sorted(suites))}"
    missed = False
    for name in chosen:
        print(f"\n== {name}", flush=True)
        missed |= bool(import_module(f"benchmarks.{name}").main())
    return int(missed)


# A server's worker processes import this module again.
if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or USUAL))
