"""A search's files. A run may have the same output folder, and is never touched.

trials.csv, trials.png, best.yaml, search.json    the results
search/record.json                                the trials so far
search/graph/ID/                                  the graph, which each trial's run copies
search/N/trial-T-seed-S/                          the runs of the folder's Nth search
"""

import re
from dataclasses import asdict

from dtransx.errors import InputError
from dtransx.store.faults import intact
from dtransx.store.folder import Folder
from dtransx.store.manifest import AREAS, UNPUBLISHED
from dtransx.store.run import RunFolder
from dtransx.tuning.search.record import UNFINISHED, Record, Trial

TABLE, PLOT, BEST, RESULT = RESULTS = "trials.csv", "trials.png", "best.yaml", "search.json"
_WORK, _RECORD = "search", "record.json"


class SearchFolder:
    def __init__(self, output: str) -> None:
        self.output = RunFolder.at(output).folder
        # Its lease and its stored graph are those of a run that has yet to begin training.
        self.work = RunFolder(self.output / _WORK)

    def refuse_others_files(self) -> None:
        """Before the folder is claimed, which would sweep it."""
        work = self.work.folder
        if work.exists(_RECORD):
            return
        taken = sorted({*self.output.names()} & {*RESULTS})
        own = {*AREAS} if work.exists(UNPUBLISHED) or work.exists(".lease") else set()
        taken += [f"{_WORK}/{name}" for name in work.names() if name not in own and name[0] != "."]
        if taken:
            raise InputError(
                f"output: {self.output} has a {taken[0]} that belongs to no search there; move "
                "it, or choose another folder"
            )

    def read(self) -> Record | None:
        if not self.work.folder.exists(_RECORD):
            return None
        with intact(self.work.folder / _RECORD):
            return Record.of(self.work.folder.read_json(_RECORD))

    def next_number(self) -> int:
        names = self.work.folder.names()
        return 1 + max((int(name) for name in names if name.isdecimal()), default=0)

    def save(self, record: Record) -> None:
        self.work.write_json(_RECORD, asdict(record))
        self.work.has_published = True

    def run_of(self, record: Record, trial: Trial, seed: int) -> Folder:
        return self.work.folder / f"{record.number}/trial-{trial.number}-seed-{seed}"

    def remove_runs(self, record: Record, but: list[Trial]) -> None:
        """A run that has been a winner's is the user's, and stays."""
        winners = [trial for trial in record.trials if trial.metrics]
        gone = {trial.number for trial in record.trials} - {t.number for t in (*but, *winners)}
        runs = self.work.folder / str(record.number)
        for name in runs.names():
            if (match := re.fullmatch(r"trial-(\d+)-seed-\d+", name)) and int(match[1]) in gone:
                runs.remove(name)

    def remove_losers(self, record: Record) -> None:
        going = [trial for trial in record.trials if trial.state == UNFINISHED]
        self.remove_runs(record, but=[*going, *record.finalists()])
