"""A file of the run folder that grows. Failing to write it never stops a run."""

from collections.abc import Callable

from dtransx.store.run import RunFolder


class Record:
    def __init__(self, run: RunFolder, name: str, warn: Callable[[str], None]) -> None:
        self._run, self._name, self._warn = run, name, warn
        self._is_broken = False

    def add(self, text: str, *, durable: bool = False) -> None:
        if not self._is_broken:  # half a line may have been written
            try:
                self._run.append(self._name, text.encode(), durable=durable)
            except OSError as error:
                self.give_up(error)

    def give_up(self, error: OSError) -> None:
        self._is_broken = True
        self._warn(f"cannot write {self._name}, and the run goes on without it: {error}")
