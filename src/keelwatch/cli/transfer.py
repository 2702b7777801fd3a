from keelwatch.cli.export import export
from keelwatch.cli.import_files import import_files
from keelwatch.cli.runs import events_path

__all__ = ["events_path", "export", "import_files"]
