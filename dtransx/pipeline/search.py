"""``search``: its stages, in order. Each trial is recorded as it ends, so the command resumes."""

from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from distributed import Client

from dtransx.config.stated import PIECES, Config, Raw
from dtransx.configurator.capacity import runs_at_once
from dtransx.errors import InputError, RunError
from dtransx.monitor.progress import Monitor
from dtransx.monitor.search import SearchProgress
from dtransx.pipeline.configure import RunPlan, configure
from dtransx.pipeline.reading import read_graph
from dtransx.pipeline.recovery import advising_how_to_resume
from dtransx.pipeline.request import Request
from dtransx.pipeline.resume import begin_or_resume
from dtransx.pipeline.search_request import NO_TEST, NO_VALIDATION, SearchRequest
from dtransx.pipeline.search_runs import Outcome, Runs, finish, try_out
from dtransx.pipeline.session import Session, start_session
from dtransx.pipeline.trials import run_trials
from dtransx.store.faults import DamageError
from dtransx.store.manifest import Manifest
from dtransx.store.run import RunFolder
from dtransx.tuning.search import results
from dtransx.tuning.search.folder import BEST, PLOT, RESULT, RESULTS, TABLE, SearchFolder
from dtransx.tuning.search.plot import plot
from dtransx.tuning.search.record import FAILED, UNFINISHED, Curve, Record, Trial
from dtransx.tuning.search.space import with_values
from dtransx.tuning.search.study import is_poor, suggest


def _never(curve: Curve) -> bool:
    return False


class _Search:
    def __init__(
        self, asked: SearchRequest, plan: RunPlan, folder: SearchFolder, record: Record, runs: Runs
    ) -> None:
        self._asked, self._plan, self._folder, self._record = asked, plan, folder, record
        self._runs, self._progress, self._seeds = runs, runs.progress, asked.seeds

    def _config(self, trial: Trial, seed: int) -> Raw:
        """What the user stated, with the trial's values and what was chosen for all trials."""
        settings, output = self._plan.settings, self._folder.run_of(self._record, trial, seed)
        values = trial.values | {"training.seed": seed, "output": str(output)}
        if settings.evidence:  # or naming a model in the space would turn it off
            values["evidence"] = True
        config = with_values(self._asked.config, values)
        own = Request.of(config, ())
        is_alike = all(getattr(own.settings, k).name == getattr(settings, k).name for k in PIECES)
        if self._record.weight and is_alike and own.leaves_weight_open:
            return with_values(config, {"regularizer.weight": self._record.weight})
        return config

    def _run(self, trial: Trial, seed: int) -> RunFolder:
        return RunFolder(self._folder.run_of(self._record, trial, seed))

    def _submit(self, job: Any, trial: Trial, seed: int) -> Future[Any]:
        request = Request.of(self._config(trial, seed), ())
        name = f"trial {trial.number}" + f", seed {seed}" * (seed != self._seeds[0])
        return self._runs.submit(job, request, name)

    def _save(self) -> None:
        folder, record = self._folder, self._record
        folder.save(record)
        folder.output.write(TABLE, results.table(record, self._asked.space, len(self._seeds)))
        folder.remove_losers(record)

    def _note(self, trial: Trial, outcome: Outcome) -> None:
        trial.state, trial.curve, trial.epochs, trial.seconds, mrr, trial.error = outcome
        trial.mrrs = [] if mrr is None else [mrr]
        self._save()
        lead = ", the best so far" * (self._record.ranked()[:1] == [trial])
        self._progress.advance(f"{trial}: {outcome}{lead}")

    def _wait_for(self, going: dict[Future[Outcome], Trial], number: int) -> None:
        """Until the trials up to that number have ended."""
        while any(trial.number <= number for trial in going.values()):
            for future in wait(going, return_when=FIRST_COMPLETED).done:
                self._note(going.pop(future), future.result())

    def run_trials(self) -> None:
        """A trial knows only those that began ``search.parallel`` or more before it.

        So neither the workers nor the timing decide what is tried and what is stopped.
        """
        search, space, trials = self._asked.search, self._asked.space, self._record.trials
        count, start = max(self._asked.trials, len(trials)), space.values_of(self._plan.settings)
        self._progress.begin("trials", sum(t.state != UNFINISHED for t in trials), count)
        going: dict[Future[Outcome], Trial] = {}
        for number in range(1, count + 1):
            self._wait_for(going, number - search.parallel)
            known = trials[: max(number - search.parallel, 0)]
            if number > len(trials):
                if (values := suggest(space, start, known, trials, self._seeds[0])) is None:
                    break
                trials.append(Trial(number, values))
            if (trial := trials[number - 1]).state == UNFINISHED:
                judge = partial(is_poor, trial.values, known=known) if search.prune else _never
                try:
                    self._config(trial, self._seeds[0])
                except InputError as error:  # its values do not go together
                    self._note(trial, Outcome.failed(error))
                else:
                    going[self._submit(partial(try_out, judge), trial, self._seeds[0])] = trial
        self._wait_for(going, count)

    def repeat_finalists(self) -> None:
        """With the other seeds. One that fails with any of them makes room for the next best."""
        record, job = self._record, partial(try_out, _never)
        while lacking := [(t, s) for t in record.finalists() for s in self._seeds[len(t.mrrs) :]]:
            self._progress.begin("repeats", 0, len(lacking))
            futures = [self._submit(job, *each) for each in lacking]
            for (trial, seed), outcome in zip(lacking, map(Future.result, futures), strict=True):
                if outcome.mrr is None:
                    trial.state, trial.error = FAILED, f"with seed {seed}: {outcome.error}"
                elif trial.state != FAILED:
                    trial.mrrs.append(outcome.mrr)
                self._progress.advance(f"trial {trial.number}, seed {seed}: {outcome}")
            self._save()

    def test_winner(self) -> Trial:
        """If it has won before, its runs stay as they are, and any that were removed come back."""
        winner = self._record.winner(len(self._seeds))
        futures = {
            seed: self._submit(finish, winner, seed)
            for seed in self._seeds
            if seed not in self._seeds[: len(winner.metrics)]
            or not self._run(winner, seed).manifest()
        }
        self._progress.begin("runs of the winner", 0, len(futures))
        for seed, future in futures.items():
            place = self._seeds.index(seed)
            winner.metrics[place : place + 1] = [future.result()]
            self._progress.advance(f"trial {winner.number}, seed {seed}: finished")
        self._save()
        return winner

    def write_results(self, winner: Trial) -> None:
        folder, record, seeds = self._folder, self._record, self._seeds
        runs = [str(folder.run_of(record, winner, seed)) for seed in seeds]
        # A path in a config starts from its folder, so this one survives a move.
        output = runs[0].removeprefix(f"{folder.output}/") if folder.output.is_local else runs[0]
        config = self._config(winner, seeds[0])
        ran = self._run(winner, seeds[0]).trained().settings
        folder.output.write(BEST, results.best_config(config, self._plan.settings, ran, output))
        folder.output.write(PLOT, plot(record, self._asked.space, winner))
        record.result = {
            "trials": len(record.trials),
            "trial": winner.number,
            "values": winner.values,
            "seeds": seeds,
            "runs": runs,
            "valid_mrr": results.spread(winner.mrrs[: len(seeds)]),
            **results.tested(winner, len(seeds)),
        }
        folder.output.write_json(RESULT, record.result)
        folder.remove_runs(record, but=[])
        self._save()


def _plan(
    session: Session, asked: SearchRequest, manifest: Manifest, record: Record
) -> tuple[RunPlan, Runs]:
    """The first stages of a run of the config as it stands, once for all trials."""
    request, monitor = asked.request, session.monitor
    manifest = read_graph(session, request, manifest)
    if not session.run.graph(manifest).count("valid"):
        raise InputError(NO_VALIDATION)
    shares = session.divided(runs_at_once(request.settings, session.workers(), asked.at_once))
    plan, manifest = configure(shares[0], request, manifest)
    monitor.say("\n".join(asked.describe(len(shares))))
    if not plan.graph.count("test"):
        monitor.warn(NO_TEST)
    if record.weight is None and request.needs_trials(plan.graph):
        chosen, _ = run_trials(session, request, plan, manifest)
        record.weight = chosen.settings.regularizer.options["weight"]
    if record.weight:
        plan = replace(plan, settings=plan.settings.with_weight(record.weight))
    record.origin = manifest.origin
    return plan, Runs(shares, manifest, SearchProgress(monitor))


def _clear_earlier(folder: SearchFolder, record: Record) -> None:
    """For ``--overwrite``. The earlier search's winners stay."""
    with suppress(DamageError):
        if earlier := folder.read():
            folder.remove_runs(earlier, but=[])
    folder.output.remove_many(RESULTS)
    folder.save(record)


def _is_finished(asked: SearchRequest, folder: SearchFolder, record: Record) -> bool:
    result = record.result
    has_all = result and result["trials"] >= asked.trials and result["seeds"] == asked.seeds
    return bool(has_all) and all(map(folder.output.exists, RESULTS))


def search(
    config: Config,
    overrides: Sequence[str] = (),
    client: Client | None = None,
    overwrite: bool = False,
) -> dict[str, Any] | None:
    """Returns the content of ``search.json``."""
    asked = SearchRequest.of(config, overrides)
    request, settings = asked.request, asked.request.settings
    request.refuse_early(client is not None)
    folder, monitor = SearchFolder(settings.output), Monitor()
    folder.refuse_others_files()
    with folder.work.claim(monitor.say), advising_how_to_resume(folder.work, overwrite), monitor:
        for finding in request.try_user_pieces():
            monitor.warn(finding)
        manifest = begin_or_resume(request, folder.work, overwrite=True).manifest
        earlier = None if overwrite else folder.read()
        if earlier:
            asked.refuse_changes(earlier, manifest.inputs)
        record = earlier or Record(folder.next_number(), asked.fixed, manifest.inputs)
        if _is_finished(asked, folder, record):
            monitor.say(f"the search in {folder.output} is already finished")
            return record.result

        record.reopen()
        work = folder.work
        with start_session(client, settings, work, manifest, monitor, asked.at_once) as session:
            # The graph is read once, and the workers are divided among the trials.
            plan, runs = _plan(session, asked, manifest, record)
            if not earlier:
                _clear_earlier(folder, record)
            monitor.results["is_saved"] = True  # in the record, and in the trials' own folders
            stages = _Search(asked, plan, folder, record, runs)
            with closing(runs):
                # Optuna suggests values, and stops the trials that fall behind.
                monitor.stage("trying settings")
                stages.run_trials()

                # The best few get more seeds, and their mean on validation triples decides.
                monitor.stage("repeating the finalists")
                stages.repeat_finalists()
                if not record.finalists():
                    first = f"{record.trials[0]} failed: {record.trials[0].error}"
                    raise RunError(
                        f"no trial is complete, as {folder.output / TABLE} shows; {first}"
                    )

                # Only now is a test triple ranked.
                monitor.stage("testing the winner")
                winner = stages.test_winner()
            stages.write_results(winner)
            mrr = results.describe_spread(winner.mrrs[: len(asked.seeds)])
            monitor.conclude(f"{winner} wins, with a validation MRR of {mrr}")
        monitor.say(f"its first run is in {folder.run_of(record, winner, asked.seeds[0])}")
        monitor.say(f"{BEST}, {TABLE} and {PLOT} are in {folder.output}")
    return record.result
