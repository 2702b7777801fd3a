import sys
from importlib import import_module
from pkgutil import iter_modules

import benchmarks

suites = [module.name for module in iter_modules(benchmarks.__path__) if not module.ispkg]
suites.remove("__main__")
# The others take long, or need a peer or recorded data, and are run by name.
chosen = sys.argv[1:] or ["ingest", "paging"]
if unknown := set(chosen) - set(suites):
    sys.exit(f"No benchmark is named {', '.join(unknown)}. Choose from: {', '.join(suites)}")

missed = False
for name in chosen:
    print(f"\n== {name}", flush=True)
    missed |= bool(import_module(f"benchmarks.{name}").main())
sys.exit(missed)
