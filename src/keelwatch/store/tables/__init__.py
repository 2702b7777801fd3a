"""The schema, one file for each area."""

from importlib import import_module
from pkgutil import iter_modules

# Foreign keys and migrations need every table to be known, whichever one is imported first.
for _area in iter_modules(__path__):
    import_module(f"{__name__}.{_area.name}")
