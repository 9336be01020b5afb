"""The measurements so far, in a file that is replaced after each, so that a command can resume."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Turn(NamedTuple):
    part: str
    graph: str
    threads: int
    side: str
    repeat: int


class Record:
    def __init__(self, path: Path) -> None:
        self._path = path
        saved = json.loads(path.read_text()) if path.exists() else []
        self.found: dict[Turn, dict[str, Any]] = {
            Turn(**each["turn"]): each["found"] for each in saved
        }

    def _save(self) -> None:
        entries = [{"turn": turn._asdict(), "found": found} for turn, found in self.found.items()]
        new = self._path.with_suffix(".new")
        new.write_text(json.dumps(entries, indent=1))
        new.replace(self._path)

    def add(self, turn: Turn, found: dict[str, Any]) -> None:
        self.found[turn] = found
        self._save()

    def forget(self, is_stale: Callable[[Turn], bool]) -> None:
        self.found = {turn: found for turn, found in self.found.items() if not is_stale(turn)}
        self._save()

    def of(self, part: str) -> dict[tuple[str, int], dict[str, list[dict[str, Any]]]]:
        """A part's repeats, by graph and threads and then by side."""
        cases: dict[tuple[str, int], Any] = defaultdict(lambda: defaultdict(list))
        for turn in sorted(turn for turn in self.found if turn.part == part):
            cases[turn.graph, turn.threads][turn.side].append(self.found[turn])
        return {case: dict(sides) for case, sides in cases.items()}
