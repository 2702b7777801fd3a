"""The server's log: plain lines, or a JSON object a line."""

import json
import logging

from keelwatch.api.times import rfc3339


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": rfc3339(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def set_up(log_format: str) -> None:
    handler = logging.StreamHandler()
    if log_format == "json":
        handler.setFormatter(JsonLines())
    logging.basicConfig(
        level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler]
    )
    logging.captureWarnings(True)
    logging.getLogger("keelwatch").setLevel(logging.INFO)
    # It warns whenever a tick is still running when the next is due, which is by design.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
