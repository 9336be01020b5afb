"""Models larger than memory: the plan, the hands that spill to disk, and long epochs."""

import itertools
import tracemalloc
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import yaml

import dtransx
from dtransx import InputError
from dtransx.cluster.dask_executor import DaskExecutor
from dtransx.cluster.worker import Worker
from dtransx.configurator import memory
from dtransx.configurator.capacity import Capacity
from dtransx.configurator.layout import Layout
from dtransx.configurator.memory import Sizes
from dtransx.configurator.placement import Placement, place
from dtransx.configurator.resolve import resolve
from dtransx.pipeline.check import check
from dtransx.pipeline.request import Request
from dtransx.pipeline.schedule import CheckpointSchedule
from dtransx.shards.blocks import SpilledBlock
from dtransx.store.folder import Folder
from dtransx.store.run import RunFolder
from dtransx.trainer.trainer import Trainer
from tests.support import DIM, bits, in_process, tiny_config

WIKIDATA = Sizes(20_000_000, 600, 68_902_801, 400, 400)
ADAGRAD = {"optimizer": {"name": "adagrad"}}
LAYOUTS = {
    "one node": {"groups": [{"hands": 5, "threads": 2}]},
    "two nodes": {"groups": [{"nodes": 2, "hands": 8, "threads": 1}]},
    "tapering": {
        "groups": [{"nodes": 2, "threads": 1}, {"nodes": 1, "threads": 1}],
        "training": {"epochs": 9, "epochs_per_tournament": 4, "taper": True},
    },
    "groups": {
        "groups": [{"nodes": 2, "hands": 5, "threads": 1}, {"nodes": 1, "threads": 1}],
        "merge": {"warmup_epochs": 1},
        **ADAGRAD,
    },
}


@pytest.fixture(scope="module")
def three_workers():
    with in_process(workers=3) as client:
        yield client


@pytest.fixture(autouse=True)
def _without_report(monkeypatch):
    monkeypatch.setattr("dtransx.pipeline.results.write_report", lambda *_: None)


@pytest.fixture
def spill(monkeypatch):
    """Call it, and blocks spill to disk, as if memory were short."""
    return lambda: monkeypatch.setattr(Placement, "spills", True)


def workers(*limits, threads=2):
    return [Worker(f"w{n}", f"host{n}", threads, limit) for n, limit in enumerate(limits)]


def planned(sizes, cluster, **sections):
    request = Request.of(tiny_config(**({"groups": 1} | sections)), ())
    settings = resolve(request.settings, Capacity.of(cluster), sizes, request.keys)
    return Placement.fitting(Layout.of(settings, sizes.entities), sizes, False, cluster)


@pytest.mark.parametrize("name", LAYOUTS)
def test_spilling_changes_no_bit_and_stores_no_more_than_planned(
    train, three_workers, spill, monkeypatch, tmp_path, name
):
    write, held = SpilledBlock.write, []

    def counting(folder, block, rows):
        written = write(folder, block, rows)
        held.append(len(folder.names()))
        return written

    sections = {"training": {"epochs": 2}} | LAYOUTS[name]
    wanted = train(**sections)
    spill()
    monkeypatch.setattr(SpilledBlock, "write", counting)
    assert bits(train(**sections)) == bits(wanted)
    if name != "one node":  # which has nothing to spread
        spread = dtransx.run(tiny_config(**sections, output=tmp_path / "spread"), three_workers)
        assert bits(spread) == bits(wanted)
        assert spread.metrics["training"]["loss"] == wanted.metrics["training"]["loss"]
    settings = yaml.safe_load((tmp_path / "run-0" / "config.yaml").read_text())
    blocks, groups = settings["training"]["blocks"], len(settings["groups"])
    planned_blocks = memory.disk(Sizes(blocks, 0, 0, 1000, 0), groups, True, 0) // 1000
    assert blocks / 2 < max(held) <= planned_blocks


@pytest.mark.parametrize("shared", [False, True])
def test_spare_hands_still_learn(train, shared):
    recipe = {"model": {"name": "complex", "dim": DIM}, "loss": None, "optimizer": None}
    sections = recipe if shared else {}
    model = train(groups=[{"hands": 5}], training={"epochs": 40}, **sections)
    assert model.metrics["test"]["filtered"]["hits@10"] > 0.4  # by chance, 0.04


@pytest.mark.parametrize("name", ["one node", "groups"])
def test_a_run_stopped_inside_an_epoch_resumes_to_the_same_bits(
    train, spill, monkeypatch, tmp_path, name
):
    sections = LAYOUTS[name] | {"training": {"epochs": 2, "checkpoint_seconds": 0}}
    wanted = train(**(sections | {"training": {"epochs": 2}}))
    publish, calls = RunFolder.publish, itertools.count()

    def stop_at_the_fourth(run, manifest):
        publish(run, manifest)
        if manifest.last and next(calls) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr("dtransx.pipeline.schedule._SHORT_EPOCH", 0)
    monkeypatch.setattr(RunFolder, "publish", stop_at_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        train(**sections, output=tmp_path / "run")
    run = RunFolder.at(tmp_path / "run")
    state = run.checkpoint(run.manifest().last).state
    assert (state["epoch"], state["part"]) == (0, [3, 10] if name == "one node" else [3, 14])
    spill()  # as under a lower limit
    resumed = train(**(sections | {"training": {"epochs": 2}}), output=tmp_path / "run")
    assert bits(resumed) == bits(wanted)
    assert resumed.metrics["training"]["loss"] == wanted.metrics["training"]["loss"]
    rows = np.genfromtxt(tmp_path / "run" / "history.csv", delimiter=",", names=True)
    assert rows["triples"].tolist() == [wanted.metrics["data"]["train"]] * 2


@pytest.mark.parametrize("step_seconds", [1, 7, 29])
def test_a_checkpoint_comes_within_its_interval(step_seconds):
    schedule, step, now, left = (
        CheckpointSchedule(1, 10**8, 30),
        Fraction(1, 100),
        Fraction(0),
        30.0,
    )
    while not schedule.is_due(left, step):
        stop = schedule.stop(now, left, step, Fraction(1000))
        seconds = float((stop - now) / step * step_seconds)
        schedule.trained(stop - now, seconds, 1, spills=True)
        now, left = stop, left - seconds
    assert 0 <= left <= step_seconds


@pytest.mark.parametrize(
    ("epochs", "stops"), [(200, [1, 200]), (800, [1, 257, 513, 800]), (2, [1, 2])]
)
def test_quick_epochs_take_few_windows_however_long_a_window_takes_to_begin(epochs, stops):
    schedule, now, found = CheckpointSchedule(1, 1000, None), Fraction(0), []
    while now < epochs:
        stop = schedule.stop(now, 30.0, Fraction(1), Fraction(20_000), epochs)
        busy = float(stop - now) / 128
        schedule.trained(stop - now, busy + 0.01, 1, spills=False, busy=busy)
        found.append(now := stop)
    assert found == stops


def test_a_spilled_model_takes_the_memory_of_two_hands(train, spill, monkeypatch, tmp_path):
    path, peaks, window = tmp_path / "ring.tsv", [], Trainer.train
    path.write_text("".join(f"{n}\tr\t{n + 1}\n" for n in range(0, 200_000, 2)))

    def measured(*arguments):
        tracemalloc.start()
        try:
            return window(*arguments)
        finally:
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()

    def peak():
        peaks.clear()
        train(data={"train": path}, groups=[{"hands": 10}], training={"epochs": 1}, **ADAGRAD)
        return max(peaks)

    spill()
    monkeypatch.setattr(Trainer, "train", measured)
    # The whole process is traced, and now and then Python grows a table of its own by megabytes.
    assert 0.2 < min(peak(), peak()) / (200_000 * 2 * DIM * 4) < 0.45


def test_the_plan_takes_the_fewest_hands_that_fit():
    ample, tight, tighter = (planned(WIKIDATA, workers(gb * 10**9)) for gb in (64, 5, 2))
    assert (ample.layout.hands, ample.spills) == ((2,), False)
    assert (tight.layout.hands, tight.spills, tight.shortfall()) == ((5,), True, None)
    assert tighter.layout.hands > (10,)
    assert tighter.layout.grid.count >= 4 * tighter.layout.hands[0]
    assert replace(tight, layout=replace(tight.layout, hands=(4,))).shortfall()


def test_a_model_larger_than_all_the_workers_is_planned_for():
    placement = planned(WIKIDATA, workers(*[10**9] * 3))
    assert (placement.layout.pib.nodes, placement.layout.hands[0] % 6) == ((3,), 0)
    assert (placement.shortfall(), len(placement.busy)) == (None, 3)


@pytest.mark.parametrize(("nodes", "threads"), [(2, 2), (4, 4), (4, 2), (4, 1)])
def test_the_plan_has_room_for_each_node_that_a_worker_runs_at_once(nodes, threads):
    limit, groups = 7 * 10**9, [{"nodes": nodes, "threads": 1}]
    placement = planned(WIKIDATA, workers(limit, threads=threads), groups=groups)
    assert (placement.slot_count, placement.shortfall()) == (threads, None)
    buffers = threads * placement.layout.bucket_rows(0) * WIKIDATA.entity_row
    assert limit / 4 < buffers < placement.need(placement.busy[0], spills=True) < limit


def test_a_worker_that_is_too_small_is_left_out():
    placement = planned(WIKIDATA, cluster := workers(8 * 10**9, 2 * 10**8))
    assert [worker.address for worker in placement.busy] == ["w0"]
    (warning,) = placement.warnings(cluster)
    assert warning.startswith("1 of the 2 workers will not train; a node needs a memory limit")


def test_relation_copies_count():
    transr = replace(
        WIKIDATA, entities=10_000, triples=10**6, relations=15_000, relation_row=40_400
    )
    assert "needs a memory limit of" in planned(transr, workers(2 * 10**9)).shortfall()


def test_what_cannot_fit_is_refused_before_training(train, monkeypatch, tmp_path):
    found = DaskExecutor.workers
    for limit, said in ((95, "for reading alone, a worker"), (390, "fit: a worker")):
        with monkeypatch.context() as patch:
            patch.setattr(
                DaskExecutor, "workers", lambda c, m=limit << 20: [replace(found(c)[0], memory=m)]
            )
            wanted = rf"{said} .* limit of \d{{3}}\..*has {limit}.*cluster.memory_limit"
            with pytest.raises(InputError, match=wanted):
                train(output=tmp_path / "run")
    monkeypatch.setattr(Folder, "free_bytes", lambda _: 20_000)
    with pytest.raises(InputError, match=r"needs .* kiB more in .* has 19.53 kiB free"):
        train(output=tmp_path / "run")
    assert RunFolder.at(tmp_path / "run").manifest() is None


def test_hands_are_recorded_and_kept(train, tmp_path):
    wanted = bits(train(groups=[{"hands": 4}]))
    train(groups=[{"hands": 4}], training={"epochs": 1}, output=tmp_path / "run")
    assert bits(train(groups=1, output=tmp_path / "run")) == wanted
    with pytest.raises(InputError, match=r"groups.0.hands is 6, but"):
        train(groups=[{"hands": 6}], output=tmp_path / "run")
    with pytest.raises(InputError, match=r"groups.0.hands: should be at least 6"):
        train(groups=[{"nodes": 3, "hands": 4}])


def test_check_predicts_and_warns():
    def said(**sections):
        return "\n".join(check(tiny_config(**sections)))

    plain = said(cluster={"memory_limit": "1GiB"}, **ADAGRAD)
    assert "27.00 kiB of entities in each group, and 768 B of relations in each node" in plain
    assert "and has 1.00 GiB\ndisk: up to 7" in plain
    assert "scheduling" not in plain
    assert "will not train" not in plain
    assert "2 of the 3 workers will not train" in said(cluster={"workers": 3})
    crowded = said(groups=[{"nodes": 8}], cluster={"workers": 8})
    assert "warning: scheduling will cost more than training" in crowded
    with pytest.raises(InputError, match="does not fit"):
        said(cluster={"memory_limit": "100MB"})


def test_nodes_spread_over_workers_and_groups_stay_together():
    assert place(2, [2], [10]) == [[0, 1]]
    assert place(2, [2, 2, 2, 2], [99, 101, 100, 100]) == [[0, 0], [0, 0], [1, 1], [1, 1]]
    assert place(4, [2], [10]) == [[0, 2]]
    assert place(2, [2, 1], [2, 1]) == [[0, 0], [1]]
    assert place(2, [1, 2], [1, 2]) == [[0], [1, 1]]
