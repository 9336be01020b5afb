import html
import re
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import dtransx
from dtransx.evidence.reasons import strongest_rules
from dtransx.monitor.pages import chart
from dtransx.monitor.report import baseline, projection
from dtransx.monitor.report.extent import Extent
from dtransx.scoring.explain import evidence_columns, rule_texts
from dtransx.scoring.known import split_triples
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.lookup import ids_of_triples
from dtransx.store.run import RunFolder
from tests.evidence.conftest import TEST, TRAIN, VALID, WITH_EVIDENCE, frame, rows_of
from tests.support import ARCHIPELAGO, read_triples, write_triples


@pytest.fixture
def output(tmp_path):
    return tmp_path / "run"


def report(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def plain(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup.replace("<small", " <small"))).strip()


def rows(page, table=None):
    """The cells of every table, or of the one with that id."""
    if table:
        page = re.search(f'id="{table}".*?<tbody>(.*?)</table>', page, re.DOTALL)[1]
    found = re.findall(r"<tr.*?</tr>", page, re.DOTALL)
    return [[plain(cell) for cell in re.split("<td[^>]*>", row)[1:]] for row in found]


def samples_in(page):
    cards = re.findall(r'sample"><h3>(.*?)<small.*?→(.*?)→(.*?)</table>', page, re.DOTALL)
    return [(plain(head), plain(relation), rows(card)) for head, relation, card in cards]


def bands_in(page):
    return re.findall(r"<title>([\d,]+) answers: probability (.*?), true (.*?)<", page)


def offered(model, head, relation, left_out):
    found = model.predict(head=head, relation=relation, k=288, include_known=True)
    return found[[(head, relation, tail) not in left_out for tail in found["tail"]]]


def naive_frequency_ranks(splits, triples):
    known = {triple for split in splits.values() for triple in split}
    entities = {label for head, _, tail in splits["train"] for label in (head, tail)}
    counts = Counter((r, side, (h, r, t)[side]) for h, r, t in splits["train"] for side in (0, 2))

    def rank(triple, side):
        own = counts[triple[1], side, triple[side]]
        free = (e for e in entities if (*triple[:side], e, *triple[side + 1 :]) not in known)
        others = np.array([counts[triple[1], side, entity] for entity in free])
        return 1 + (others > own).sum() + (others == own).sum() / 2

    return np.array([[rank(triple, 2), rank(triple, 0)] for triple in triples])


def test_the_figures_match_the_metrics_and_a_naive_baseline(train, output, monkeypatch):
    monkeypatch.setattr("dtransx.store.graph.PART_ROWS", 700)
    model = train(output=output, training={"epochs": 30})
    run = RunFolder.at(output)
    graph = run.graph(run.trained())
    ids = split_triples(graph, "test")
    assert graph.parts("train") == 3

    splits = {name: read_triples(path) for name, path in ARCHIPELAGO.items()}
    test = [(model.entities[h], model.relations[r], model.entities[t]) for h, r, t in ids]
    wanted = naive_frequency_ranks(splits, test)
    for budget in (1 << 30, 1 << 14):
        np.testing.assert_array_equal(baseline.frequency_ranks(graph, ids, budget), wanted)

    page, mrr = report(output), model.metrics["test"]["filtered"]["mrr"]
    assert ["vectors alone", "", f"{mrr:.3f}"] in rows(page)
    assert ["frequency baseline", "", f"{(1 / wanted).mean():.3f}"] in rows(page)
    named = {row[0]: row for row in rows(page, "by-relation")}
    assert set(named) == {relation for _, relation, _ in test}
    assert (named["has_town"][1], named["lies_on"][1], named["road_to"][1]) == ("1-N", "N-1", "N-N")
    lies_on = wanted[[relation == "lies_on" for _, relation, _ in test]]
    assert named["lies_on"][2:5:2] == [str(len(lies_on)), f"{(1 / lies_on).mean():.3f}"]
    for table in ("by-kind", "by-relation"):
        total = sum(int(row[2]) * float(row[3]) for row in rows(page, table))
        assert total / 100 == pytest.approx(mrr, abs=1e-3)
    assert "no better than the frequency baseline" not in page
    assert "has no evidence" in page and "probabilities be trusted" not in page

    assert len(samples_in(page)) == 6
    for head, relation, answers in samples_in(page):
        best = offered(model, head, relation, {*splits["train"], *splits["valid"]})["tail"].tolist()
        assert [row[1] for row in answers][:5] == best[:5]
        assert any(mark for *_, mark in answers)
        for rank, tail, mark in answers:
            assert best.index(tail) + 1 == int(rank)
            assert (mark == "true") == ((head, relation, tail) in test)


@pytest.fixture(scope="module")
def explained(trained):
    folder = trained(**WITH_EVIDENCE)
    return dtransx.load(folder), report(folder), LoadedRun(folder)


def test_with_evidence_the_figures_and_samples_are_those_of_predict(explained):
    model, page, _ = explained
    mrr, vectors = (
        each["test"]["filtered"]["mrr"] for each in (model.metrics["answers"], model.metrics)
    )
    assert rows(page)[1:3] == [
        ["with evidence", "", f"{mrr:.3f}"],
        ["vectors alone", "", f"{vectors:.3f}"],
    ]
    for column, wanted in ((3, mrr), (4, vectors)):
        total = sum(int(row[2]) * float(row[column]) for row in rows(page, "by-relation"))
        assert total / 100 == pytest.approx(wanted, abs=1e-3)
    for head, relation, answers in samples_in(page):
        best = offered(model, head, relation, {*TRAIN, *VALID})
        assert [row[1] for row in answers[:5]] == best["tail"].tolist()[:5]
        assert float(answers[0][3]) == pytest.approx(best["probability"].iloc[0], abs=0.011)


def test_the_plot_counts_the_test_triples_among_predicts_answers(explained):
    model, page, _ = explained
    known, found = {*TRAIN, *VALID}, []
    for given, place in (("head", 0), ("tail", 2)):
        labels, relations = zip(*sorted({(each[place], each[1]) for each in TEST}), strict=True)
        every = model.predict(**{given: labels}, relation=relations, k=288, include_known=True)
        found.append(
            every[[each not in known for each in rows_of(every)]].groupby("query").head(10)
        )
    found = pd.concat(found)
    is_true = np.array([each in TEST for each in rows_of(found)])
    drawn = bands_in(page)
    order, done = found["probability"].to_numpy().argsort(), 0
    for count, probability, share in drawn:
        own = order[done : (done := done + int(count.replace(",", "")))]
        assert len(own) >= 20
        assert float(probability) == pytest.approx(found["probability"].iloc[own].mean(), abs=1e-3)
        assert float(share) == pytest.approx(is_true[own].mean(), abs=1e-3)
    assert len(drawn) > 2 and done == len(found)


def test_each_relation_has_its_rules_and_its_new_links_with_their_reasons(explained):
    model, page, loaded = explained
    cards = re.findall('<summary class="label">(.*?)</summary>(.*?)</details>', page, re.DOTALL)
    assert {name for name, _ in cards} == set(model.relations)
    tables = {name: [rows(each)[1:] for each in card.split("</table>")[:2]] for name, card in cards}
    rule, _ = tables["has_town"][0][0]  # though one of two steps is a little more confident
    assert rule.startswith("if Y lies_on X, then X has_town Y true for")
    for relation, (_, links) in tables.items():
        assert len(links) == 3
        for text, shown in links:
            head, rest = text.split(" → ")
            tail = max((each for each in model.entities if rest.startswith(f"{each} ")), key=len)
            assert (head, relation, tail) not in {*TRAIN, *VALID, *TEST}
            ids = ids_of_triples(loaded.graph, [[head], [relation], [tail]])
            wanted = evidence_columns(loaded, ids)
            assert rest == f"{tail} {wanted['reason'][0]}"
            assert float(shown.lstrip("<")) == pytest.approx(
                wanted["probability"][0].as_py(), abs=0.011
            )


def test_a_rules_counts_are_those_that_explain_gives(explained):
    model, _, loaded = explained
    strongest = strongest_rules(*loaded.index_and_rules, range(8), 3)
    cases = [case for each in strongest for case in each]
    assert len(cases) > 12
    for text, ((h, r, t), reason) in zip(rule_texts(loaded.graph, cases), cases, strict=True):
        found = model.explain(model.entities[h], model.relations[r], model.entities[t])
        assert found.set_index("rule")["confidence"][text] >= reason.confidence > 0


def test_types_colour_the_map_and_undirected_facts_make_no_rule(train, output, tmp_path):
    kinds = {h: "town" for h, r, _ in TRAIN if r == "lies_on"}
    kinds |= {t: "<island>" for _, r, t in TRAIN if r == "lies_on"}
    pd.Series(kinds, name="type").to_csv(tmp_path / "types.csv", index_label="id")
    data = ARCHIPELAGO | {"types": str(tmp_path / "types.csv"), "undirected": ["road_to"]}
    train(**WITH_EVIDENCE, data=data, output=output)
    page = report(output)
    assert re.findall(r'small class="key c\d">(.*?)<', page) == ["town", "&lt;island&gt;"]
    coloured = re.findall(r'<circle class="c1".*?<title>(.*?)<', page)
    assert {kinds[each] for each in coloured} == {"<island>"}

    rules = [row[0].split(" true for")[0] for row in rows(page) if row and row[0][:3] == "if "]
    either_way = [re.sub(r"(\w) road_to (\w)", lambda m: str(sorted(m.groups())), r) for r in rules]
    assert len(set(either_way)) == len(rules) > 12
    assert sum("then X road_to Y" in rule for rule in rules) == 3
    assert "if Y road_to X, then X road_to Y" not in rules


def test_the_extent_grows_with_the_work_and_shrinks_with_the_entities_to_scan():
    def extent(entities, triples, epochs):
        sizes = {"entities": entities, "train": triples}
        return Extent.of({"data": sizes, "training": {"epochs": epochs}})

    assert extent(100, 1000, 0) == (16, 400) < extent(10**7, 10**7, 1) < extent(10**4, 10**7, 1)
    assert extent(10**4, 10**7, 100) == (1000, 5000)


def test_what_a_report_covers_does_not_depend_on_a_clock(train, output, monkeypatch):
    data = {
        split: frame((h, f"{r} {len(h) % 4}", t) for h, r, t in triples)
        for split, triples in (("train", TRAIN), ("valid", VALID), ("test", TEST))
    }

    def findings():
        train(**WITH_EVIDENCE, data=data, output=output)
        page = report(output)
        (output / "report.html").unlink()
        return re.search('id="quality".*id="training"', page, re.DOTALL)[0]

    quick = findings()
    assert re.search(r"Of \d+ relations, these are the 17 largest", quick)
    assert quick.count('<details id="relation-') == 17
    clock = time.perf_counter
    monkeypatch.setattr("time.perf_counter", lambda: 100 * clock())
    assert findings() == quick


def test_without_test_triples_the_figures_and_the_plot_are_cross_fitted(train, output):
    metrics = train(**WITH_EVIDENCE, data={"train": ARCHIPELAGO["train"]}, output=output).metrics
    page, mrr = report(output), metrics["answers"]["valid"]["filtered"]["mrr"]
    assert ["with evidence", "", f"{mrr:.3f}"] in rows(page)
    total = sum(int(row[2]) * float(row[3]) for row in rows(page, "by-relation"))
    assert total / metrics["valid"]["evaluated"] == pytest.approx(mrr, abs=1e-3)
    queries = int(re.search(r"answers to\s(\d+) validation queries", page)[1])
    assert sum(int(n.replace(",", "")) for n, *_ in bands_in(page)) == 10 * queries
    assert "fitted on the other half" in page and "They are by the vectors alone" in page
    assert "Best new links" in page and "lacks" not in page
    assert all(any(row[2] == "true" for row in answers) for *_, answers in samples_in(page))


def test_with_nothing_held_out_the_samples_show_the_known_answers(train, output):
    model = train(data={"train": ARCHIPELAGO["train"]}, output=output)
    samples = samples_in(report(output))
    assert len(samples) == 6
    for head, relation, answers in samples:
        assert [row[1] for row in answers[:5]] == offered(model, head, relation, ())["tail"][
            :5
        ].tolist()
        marks = [(head, relation, tail) in TRAIN for _, tail, _ in answers]
        assert any(marks) and marks == [mark == "known" for *_, mark in answers]


def test_large_splits_are_ranked_whole_and_sampled_for_the_report(train, output, monkeypatch):
    wanted = train().metrics["test"]
    monkeypatch.setattr("dtransx.store.graph.PART_ROWS", 70)
    monkeypatch.setattr("dtransx.pipeline.results.RANKED_AT_ONCE", 31)
    monkeypatch.setattr("dtransx.monitor.report.quality.MOST_RANKED", 25)
    monkeypatch.setattr(baseline, "COUNTED_TRIPLES", 500)
    found = train(output=output).metrics["test"]
    assert found["evaluated"] == 100
    assert found["filtered"] == pytest.approx(wanted["filtered"], rel=1e-12)
    page = report(output)
    assert sum(int(row[2]) for row in rows(page, "by-kind")) == 25
    assert re.search(r"sample of at most 500 triples.*sample of at most\s25 triples", page, re.S)


def test_labels_are_text_and_the_file_needs_nothing_else(train, output):
    labels = ["<script>alert(1)</script>", '"><a href="x', "\u202e\x1b[31m"]
    frame = pd.DataFrame({"head": labels, "relation": labels[0], "tail": [*labels[1:], "b"]})
    train(data={"train": frame, "test": frame[:1]}, output=output, training={"epochs": 0})
    page = report(output)
    assert "<title>&lt;script&gt;alert(1)&lt;/script&gt;</title>" in page
    assert r"\u202e\x1b[31m" in page
    assert page.count("<script") == 1  # its own
    assert not re.search("src=|url\\(|@import|\u202e|\x1b", page)
    assert {link[0] for link in re.findall(r'href="(#|data:,|.)', page)} == {"#", "d"}
    assert "test: 1 triple also in training" in page


def test_every_tested_relation_has_a_row_that_can_be_told_apart(train, output):
    rng = np.random.default_rng(0)
    ids = rng.integers(0, (4000, 600, 4000), (12_000, 3))
    frame = (
        "y" * 300 + pd.DataFrame(ids, columns=["head", "relation", "tail"]).astype(str) + "x" * 300
    )
    sections = {"training": {"epochs": 1}, "evaluation": {"unseen": "tie"}}
    train(data={"train": frame[800:], "test": frame[:800]}, output=output, **sections)
    page = report(output)
    assert len(page.encode()) < 500_000
    assert "A sample of 1,000" in page
    listed = rows(page, "by-relation")
    seen = frame[:800][frame[:800].isin({*frame[800:].to_numpy().ravel()}).all(axis=1)]
    assert len({row[0] for row in listed}) == len(listed) == seen["relation"].nunique() > 400
    assert sum(int(row[1]) for row in rows(page, "by-kind")) == len(listed)
    assert page.count('<tr class="below">') == sum(float(row[3]) < float(row[4]) for row in listed)
    unseen = int(re.search(r"800 test \((\d+) tied", page)[1])
    assert sum(int(row[2]) for row in listed) + unseen == 800


def test_a_graph_of_one_entity_and_no_test_triples(train, output, tmp_path, capsys):
    train(data={"train": write_triples(tmp_path / "t.tsv", "a r a")}, output=output)
    assert "No held-out triple could be ranked" in report(output)
    assert samples_in(report(output)) == [("a", "r", [["1", "a", "known"]])]
    said = capsys.readouterr().err
    assert "1 entity, 1 relation, 1 training triple\n" in said
    assert said.count("warning") == said.count("nothing to predict") == 1


def test_a_model_that_has_learned_nothing_is_called_out(train, output):
    train(output=output, training={"epochs": 0})
    assert "no better than the frequency baseline" in report(output)


def fail(*_, **__):
    raise MemoryError("no room")


def test_a_part_that_fails_is_left_out(train, output, monkeypatch):
    monkeypatch.setattr(projection, "project", fail)
    monkeypatch.setattr(baseline, "count_roles", fail)
    train(output=output)
    for text in ("lacks its map", "lacks its baseline", "By relation", '"mark">true'):
        assert text in report(output)


def test_a_failing_report_loses_no_run(train, output, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("dtransx.monitor.report.write.render", fail)
        metrics = train(output=output).metrics
    assert metrics["test"]["evaluated"] == 100
    assert "warning: there is no report.html" in capsys.readouterr().err
    assert "Traceback" in (output / "run.log").read_text()
    assert train(output=output).metrics == metrics
    assert "<polyline" in report(output)


def test_the_map_keeps_the_distances_of_a_plane():
    rng = np.random.default_rng(0)
    flat = rng.normal(size=(20, 2))
    points, variance = projection.project(flat @ np.linalg.qr(rng.normal(size=(9, 2)))[0].T + 5)
    distances = [np.linalg.norm(each - each[:, None], axis=2) for each in (points, flat)]
    np.testing.assert_allclose(*distances, atol=1e-9)
    assert variance == pytest.approx(1)


@pytest.mark.parametrize("values", [[0, 0], [0.3, 0.61], [-7, -2], [1e-9, 3e-9], [5, 3e38]])
def test_a_curve_stays_inside_its_axes(values):
    drawn = chart([(0, list(enumerate(values, 1)))], 7)
    x, y = drawn["x"], drawn["y"]
    assert all(x.start <= a <= x.stop and y.stop <= b <= y.start for a, b in drawn["lines"][0][1])
    assert [text for _, text in x.ticks()] == ["0", "2", "4", "6"]
    assert 2 <= len({text for _, text in y.ticks()}) == len(y.ticks()) <= 7
