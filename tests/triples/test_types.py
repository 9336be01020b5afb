"""The table of types, and the types that each relation gets from it."""

import pandas as pd
import pytest

from dtransx.errors import InputError
from dtransx.store.graph import StoredGraph
from dtransx.triples.describe import describe, warnings
from tests.triples.support import made_up, ntriples, tsv

FACTS = (
    "aspirin\ttreats\tpain\ninsulin\ttreats\tdiabetes\ninsulin\tbinds\tINSR\nzinc\tbinds\tPTGS\n"
)
TYPES = [
    *((drug, "drug") for drug in ("aspirin", "insulin", "zinc", "unheard-of")),
    *((protein, "protein") for protein in ("insulin", "INSR", "PTGS")),
    *((disease, "disease") for disease in ("pain", "diabetes", "diabetes")),
]


def allowed(graph, relation, end):
    role = 2 * graph.relations.index(relation) + (end == "head")
    fits = graph.types.fit(role, slice(None))
    return {label for label, is_fit in zip(graph.entities, fits, strict=True) if is_fit}


def test_a_position_has_the_fewest_types_that_cover_it(load, write):
    graph = load(train=write("g.tsv", FACTS), types=write("types.tsv", tsv(TYPES)))
    assert allowed(graph, "treats", "head") == {"aspirin", "insulin", "zinc"}
    assert allowed(graph, "treats", "tail") == {"pain", "diabetes"}
    assert allowed(graph, "binds", "tail") == {"insulin", "INSR", "PTGS"}
    text = "\n".join(describe(graph))
    assert "drug (3), protein (3), disease (2)" in text and "treats: from drug to disease" in text
    assert "1 id that training lacks" in text and not warnings(graph)


def test_several_types_may_share_a_cell_and_one_that_all_have_counts_last(load, write):
    table = pd.DataFrame(TYPES, columns=["id", "kind"]).groupby("id", as_index=False).agg("; ".join)
    table = table.assign(kind=table["kind"] + ";thing;", name="any")
    graph = load(train=write("g.tsv", FACTS), types={"path": table, "separator": ";"})
    assert allowed(graph, "treats", "head") == {"aspirin", "insulin", "zinc"}


def test_several_types_in_a_cell_without_a_separator_get_a_warning(load, write):
    types = write("t.tsv", tsv((dict(TYPES) | {"insulin": "drug|protein"}).items()))
    (warning,) = warnings(load(train=write("g.tsv", FACTS), types=types))
    assert "'drug|protein' is read as one type" in warning


def test_names_are_refused_as_types(load, write):
    train = write("g.tsv", tsv([(f"a{n}", "r", f"b{n}") for n in range(30)]))
    names = write("names.csv", "id,name\n" + "".join(f"a{n},Drug {n}\n" for n in range(30)))
    with pytest.raises(
        InputError, match="nearly every entity has a type of its own, such as 'Drug"
    ):
        load(train=train, types=names)


def test_entities_without_a_type_are_a_type_and_a_warning(load, write):
    typed = [row for row in TYPES if row[1] != "disease"]
    graph = load(train=write("g.tsv", FACTS), types=write("types.tsv", tsv(typed)))
    assert allowed(graph, "treats", "tail") == {"pain", "diabetes"}
    assert "no type for 2 entities" in warnings(graph)[0]


def test_an_untyped_entity_is_offered_wherever_its_neighbours_type_is(load, write):
    # Zinc binds as a drug does, and treats nothing.
    typed = [row for row in TYPES if row[0] != "zinc"]
    graph = load(train=write("g.tsv", FACTS), types=write("types.tsv", tsv(typed)))
    assert allowed(graph, "treats", "head") == {"aspirin", "insulin", "zinc"}
    assert allowed(graph, "treats", "tail") == {"pain", "diabetes"}


@pytest.mark.parametrize(
    ("odd", "genes", "is_stray"), [(2, 50, True), (4, 50, False), (2, 3, False)]
)
def test_a_rare_type_is_offered_and_named(load, write, odd, genes, is_stray):
    facts = [(f"drug{n}", "treats", f"disease{n % 7}") for n in range(120)]
    facts += [("drug0", "binds", f"gene{n}") for n in range(genes)]
    facts += [("drug1", "treats", f"gene{n}") for n in range(odd)]
    types = [(label, label.rstrip("0123456789")) for fact in facts for label in fact[::2]]
    graph = load(train=write("g.tsv", tsv(facts)), types=write("types.tsv", tsv(types)))
    assert len(allowed(graph, "treats", "tail")) == 7 + genes
    assert ("gene as the tail of treats (2 triples)" in "".join(warnings(graph))) == is_stray


def test_only_learned_triples_decide(load, write):
    paths = {"train": write("g.tsv", FACTS), "types": write("types.tsv", tsv(TYPES))}
    graph = load(**paths, test=write("test.tsv", "zinc\ttreats\tINSR\n"))
    assert allowed(graph, "treats", "tail") == {"pain", "diabetes"}
    assert "1 test triple with a type that the relation lacks" in warnings(graph)[0]


@pytest.mark.parametrize("is_cut", [False, True])
def test_every_learned_triple_fits_however_the_work_is_cut(load, write, tiny_limits, is_cut):
    triples = made_up(600)
    labels = sorted({label for triple in triples for label in triple[::2]})
    types = [(label, f"t{n // 2}") for n, label in enumerate(labels)]
    if is_cut:
        tiny_limits()
    graph = load(train=write("g.tsv", tsv(triples)), types=write("t.tsv", tsv(types)), hold_out=1)
    kind = dict(types)
    for each in (graph, StoredGraph(graph.folder, valid_is_learned=True)):
        rows = [row for part in each.parts_of(*each.learned) for row in each.read(*part).tolist()]
        for relation, name in enumerate(each.relations):
            seen = {kind[each.entities[tail]] for _, own, tail in rows if own == relation}
            assert allowed(each, name, "tail") == {one for one in labels if kind[one] in seen}


def test_a_table_that_gives_no_entity_a_type_is_refused(load, write):
    train = write("g.tsv", FACTS)
    with pytest.raises(InputError, match=r"data\.types: none of its ids .* a prefix"):
        load(train=train, types={"path": write("t.tsv", tsv(TYPES)), "prefix": "x:"})
    with pytest.raises(InputError, match=r"data\.types: none of its ids"):
        load(train=train, types=write("empty.tsv", ""))
    with pytest.raises(InputError, match="types must be a table of ids and types"):
        load(train=train, types=write("t.nt", ntriples(made_up(5))))
