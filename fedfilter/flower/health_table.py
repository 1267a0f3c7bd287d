"""`log_health`: the server's table of sites."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from fedfilter.flower.grids import RelayGrid
from fedfilter.flower.health import Health
from fedfilter.storage import StrPath
from fedfilter.tables import write_csv

COLUMNS = ("round", "node", "status", *Health.model_fields)
ABSENT = {"status": "absent"}


def log_health(grid: Grid, file: StrPath | None = None) -> Grid:
    """A grid that prints the sites' health after each round of training, and keeps all rounds in the CSV `file`."""
    return _Logging(grid, file)


class _Logging(RelayGrid):
    """A round ends once all have replied, or the server has stopped waiting, which its next push shows."""

    def __init__(self, grid: Grid, file: StrPath | None) -> None:
        super().__init__(grid)
        self._file = file
        self._rounds: list[list[dict[str, Any]]] = []
        self._open: dict[int, dict[str, Any] | None] = {}

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterable[Message]:
        replies = super().send_and_receive(messages, timeout=timeout)
        self._end_round()
        return replies

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        self._end_round()
        messages = list(messages)
        nodes = (m.metadata.dst_node_id for m in messages if m.metadata.message_type.startswith("train"))
        self._open = dict.fromkeys(sorted(nodes))
        return super().push_messages(messages)

    def pull_messages(self, *args: Any, **kwargs: Any) -> Iterable[Message]:
        for reply in (replies := list(super().pull_messages(*args, **kwargs))):
            if (node := reply.metadata.src_node_id) in self._open:
                self._open[node] = _row(reply)
        if all(self._open.values()):
            self._end_round()
        return replies

    def _end_round(self) -> None:
        if not self._open:
            return
        number, found, self._open = len(self._rounds) + 1, self._open, {}
        self._rounds.append([{"round": number, "node": node, **(row or ABSENT)} for node, row in found.items()])
        if any("site" in row for row in self._rounds[-1]):
            print(_table(self._rounds[-1]))
        if self._file:
            write_csv(Path(self._file).expanduser(), COLUMNS, (row for rows in self._rounds for row in rows))


def _row(reply: Message) -> dict[str, Any]:
    health = Health.of(reply)
    return {"status": "replied" if reply.has_content() else "sat out", **(health.model_dump() if health else {})}


def _table(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = [[name.replace("_", " ") for name in COLUMNS], *([_cell(row, name) for name in COLUMNS] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)


def _cell(row: Mapping[str, Any], name: str) -> str:
    if (value := row.get(name)) in (None, ""):
        return "-"
    return f"{value:.0%}" if isinstance(value, float) and name != "drift" else str(value)
