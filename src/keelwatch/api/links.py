"""Links to the board, from outside."""

from dataclasses import dataclass
from urllib.parse import quote, urlsplit


@dataclass(frozen=True)
class Links:
    base: str  # The public URL, sub-path included, with no slash at the end.

    @property
    def prefix(self) -> str:
        return urlsplit(self.base).path

    @property
    def board(self) -> str:
        return f"{self.base}/ui/"

    def incident(self, incident_id: int) -> str:
        return f"{self.board}incidents/{incident_id}"

    def run(self, run_id: str) -> str:
        return f"{self.board}runs/{quote(run_id, safe='')}"
