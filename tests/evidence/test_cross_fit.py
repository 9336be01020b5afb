import numpy as np
import pytest

import dtransx
from dtransx.evidence.blend import Blend, fit_blend
from dtransx.evidence.index import both_ways, distinct_queries
from dtransx.scoring.cross_fit import CrossFit, _fit_without
from dtransx.scoring.known import split_triples
from dtransx.scoring.loaded import LoadedRun
from dtransx.store.arrays import read_arrays, write_arrays
from dtransx.store.folder import Folder
from dtransx.store.manifest import CROSS_FIT
from tests.evidence.conftest import WITH_EVIDENCE
from tests.evidence.test_stage import stored
from tests.support import ARCHIPELAGO, in_process, tiny_config

UNTESTED = WITH_EVIDENCE | {"data": {split: ARCHIPELAGO[split] for split in ("train", "valid")}}


def measured(path):
    loaded = LoadedRun(path)
    found = read_arrays(loaded.run.folder / loaded.manifest.evidence, CROSS_FIT, CrossFit)
    return split_triples(loaded.graph, "valid"), found


def test_it_leaves_the_blend_and_is_only_for_a_run_without_test_triples(run, model, trained):
    untested = trained(**UNTESTED)
    ours, metrics = stored(untested), dtransx.load(untested).metrics
    assert ours.pop(CROSS_FIT) and ours == stored(run)
    assert (list(model.metrics["answers"]), list(metrics["answers"])) == (["test"], ["valid"])
    mrr = metrics["answers"]["valid"]["filtered"]["mrr"]
    assert mrr > metrics["valid"]["filtered"]["mrr"]

    triples, found = measured(untested)
    assert mrr == pytest.approx((1 / found.ranks).mean())
    probabilities, is_true = found.first
    assert len(is_true) == len(distinct_queries(both_ways(triples))[0])
    assert probabilities.sum() == pytest.approx(is_true.sum(), rel=0.15)


def test_no_query_is_answered_by_a_blend_that_was_fitted_on_it(train, tmp_path, monkeypatch):
    fitted, answered = {}, []
    probabilities = Blend.probabilities

    def fit(examples):
        blend = fit_blend(examples)
        fitted[blend.calibration.tobytes()] = set(map(bytes, examples.features[examples.is_true]))
        return blend

    def answer(blend, shortlists):
        if (own := blend.calibration.tobytes()) in fitted:
            candidates = set(map(bytes, shortlists.features()[shortlists.ids >= 0]))
            answered.append({key == own for key, seen in fitted.items() if seen & candidates})
        return probabilities(blend, shortlists)

    monkeypatch.setattr("dtransx.scoring.cross_fit.fit_blend", fit)
    monkeypatch.setattr(Blend, "probabilities", answer)
    train(**UNTESTED, output=tmp_path)
    assert len(fitted) == 2 and answered == [{False}] * 4


def test_the_workers_and_the_batches_do_not_matter(trained, tmp_path, monkeypatch):
    wanted = stored(trained(**UNTESTED))
    monkeypatch.setattr("dtransx.scoring.evidence_tasks._FEWEST_PER_TASK", 20)
    monkeypatch.setattr("dtransx.scoring.cross_fit.RANKED_AT_ONCE", 99)
    with in_process(workers=2, threads=2) as client:
        dtransx.run(tiny_config(**UNTESTED, output=tmp_path), client)
    assert stored(tmp_path) == wanted


def test_a_half_without_examples_gives_no_probability(run, tmp_path):
    sources = LoadedRun(run).evidence.sources
    shortlists = sources.shortlists(queries := np.array([[0, 0]]))
    write_arrays(
        folder := Folder(str(tmp_path)), "a", shortlists.examples(queries, shortlists.ids > 9)
    )
    blend = _fit_without(queries, folder, ["a"])
    assert not blend.probabilities(shortlists).any()
