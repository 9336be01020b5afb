"""The commands that use a trained run. None starts a cluster, and each imports only its part."""

import json
import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any

import typer
from typer import Option

from dtransx.errors import InputError

Run = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")]
Reading = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="data.KEY=VALUE", help="How to read the files, such as data.header=true."
    ),
]
CandidatesOption = Annotated[
    str | None,
    Option(
        "--candidates",
        metavar="FILE|seen|types",
        help="Only the labels in a file, one to a line; or those that training saw in that "
        "position of the relation; or those of its types, which predict keeps to anyway.",
    ),
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Execute the model file that the run keeps, if it has one.")
]


class Format(StrEnum):
    parquet = "parquet"
    numpy = "numpy"
    tsv = "tsv"


def _label(flag: str) -> Any:
    return Option(flag, metavar="LABEL", help=f"The query's {flag[2:]}.")


def _file(flag: str, meaning: str) -> Any:
    return Option(flag, metavar="FILE", help=meaning)


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _data_settings(overrides: Sequence[str] | None) -> dict[str, Any]:
    from dtransx.config.data import Reading as Section
    from dtransx.config.loading import parse_override, set_key

    raw: dict[str, Any] = {"data": {}}
    allowed = (*Section.model_fields, "literals", "bad_rows")
    for override in overrides or ():
        if "=" not in override:
            raise InputError(f"unexpected argument {override!r}; quote a label that has spaces")
        keys, value = parse_override(override)
        if len(keys) < 2 or keys[0] != "data" or keys[1] not in allowed:
            known = ", ".join(f"data.{key}" for key in allowed)
            raise InputError(f"{'.'.join(keys)}: the settings of this command are {known}")
        set_key(raw, keys, value)
    return raw["data"]


def predict(
    run: Run,
    reading: Reading = None,
    head: Annotated[str | None, _label("--head")] = None,
    relation: Annotated[str | None, _label("--relation")] = None,
    tail: Annotated[str | None, _label("--tail")] = None,
    queries: Annotated[
        str | None, _file("--queries", "Answer triples that have ? in one place.")
    ] = None,
    triples: Annotated[str | None, _file("--triples", "Score these triples.")] = None,
    k: Annotated[int, Option("-k", metavar="K", help="Answers to each query.")] = 10,
    include_known: Annotated[
        bool, Option("--include-known", help="Keep the triples that the run's data holds.")
    ] = False,
    candidates: CandidatesOption = None,
    skip_unknown: Annotated[
        bool, Option("--skip-unknown", help="Go on past a file's rows that have an unknown label.")
    ] = False,
    output: Annotated[
        str | None, _file("--output", "Write a .csv, .tsv or .parquet file, and print nothing.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Predict a head, a relation, a tail or a relation's best new links; or score triples."""
    places, path, settings = (head, relation, tail), queries or triples, _data_settings(reading)
    given = sum(place is not None for place in places)
    is_whole_relation = given == 1 and relation is not None
    if (given + is_whole_relation, bool(queries) + bool(triples)) not in ((2, 0), (0, 1)):
        raise InputError(
            "give two of --head, --relation and --tail; or --relation alone; or --queries; or "
            "--triples"
        )
    if triples and candidates:
        raise InputError("--candidates limits the answers to queries, and --triples asks none")

    from dtransx.scoring import output as results
    from dtransx.scoring.inputs import TripleFile, read_candidates
    from dtransx.scoring.loaded import LoadedRun
    from dtransx.scoring.predict import Predictor, answer_batches, answer_labels, score_batches

    loaded = LoadedRun(run, trust_code)
    predictor = Predictor(
        loaded, k, include_known, read_candidates(candidates, settings.get("encoding"))
    )
    inputs = [candidates] if candidates else []
    if path:
        file = TripleFile(loaded, "--queries" if queries else "--triples", path, settings)
        inputs += [path, *file.paths()]
        batches = file.checked(skip_unknown, _warn)
        tables = answer_batches(predictor, batches) if queries else score_batches(loaded, batches)
    elif is_whole_relation:
        from dtransx.scoring.links import best_links

        if loaded.manifest.evidence is None:
            _warn("the run has no evidence, so links are ordered by scores, which compare poorly")
        tables = iter([best_links(predictor, relation)])
    else:
        tables = iter([answer_labels(predictor, *places)])
    if output:
        from dtransx.scoring.protection import check_output

        check_output(loaded, output, inputs)
        results.save(tables, output)
    elif not path:
        results.show(next(tables), sys.stdout)
    else:
        results.stream(tables, sys.stdout)


def explain(
    run: Run,
    head: Annotated[str, Option("--head", metavar="LABEL", help="The triple's head.")],
    relation: Annotated[str, Option("--relation", metavar="LABEL", help="Its relation.")],
    tail: Annotated[str, Option("--tail", metavar="LABEL", help="Its tail.")],
) -> None:
    """List the rules that support a triple, with their facts."""
    import pyarrow as pa

    from dtransx.scoring import output as results
    from dtransx.scoring.explain import explain as rules_for
    from dtransx.scoring.loaded import LoadedRun

    columns = rules_for(LoadedRun(run), head, relation, tail, as_text=True)
    if not len(table := pa.table(columns)):
        print("no rule supports this triple", file=sys.stderr)
    results.show(table, sys.stdout)


def similar(
    run: Run,
    entities: Annotated[
        list[str], typer.Argument(metavar="LABEL...", help="One entity, or several.")
    ],
    k: Annotated[int, Option("-k", metavar="K", help="Neighbours of each entity.")] = 10,
    candidates: Annotated[
        str | None, _file("--candidates", "Only the labels in a file, one to a line.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """List the entities with the nearest vectors."""
    from dtransx.scoring import output as results
    from dtransx.scoring.inputs import read_candidates
    from dtransx.scoring.loaded import LoadedRun
    from dtransx.scoring.similar import similar as nearest

    wanted = entities[0] if len(entities) == 1 else entities
    table = nearest(LoadedRun(run, trust_code), wanted, k, read_candidates(candidates))
    results.show(table, sys.stdout)


def evaluate(
    run: Run,
    reading: Reading = None,
    test: Annotated[str | None, _file("--test", "True triples; by default the run's own.")] = None,
    candidates: CandidatesOption = None,
    test_negatives: Annotated[
        str | None, _file("--test-negatives", "False triples, to classify with the true ones.")
    ] = None,
    valid: Annotated[
        str | None, _file("--valid", "True triples for the thresholds; by default the run's own.")
    ] = None,
    valid_negatives: Annotated[
        str | None, _file("--valid-negatives", "False triples for the thresholds.")
    ] = None,
    against: Annotated[
        str | None, _file("--against", "True triples, each ranked among its own negatives.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Rank test triples, classify them if given negatives, and print the metrics."""
    settings = _data_settings(reading)
    if against and (test or candidates or test_negatives or valid_negatives or valid):
        raise InputError("--against has its own triples and candidates, so give it alone")
    if (test_negatives or valid_negatives or valid) and not (test_negatives and valid_negatives):
        raise InputError(
            "classification needs both --test-negatives and --valid-negatives, since thresholds "
            "are chosen on validation triples"
        )

    from dtransx.scoring.against import rank_against
    from dtransx.scoring.candidates import Candidates
    from dtransx.scoring.evaluate import Sample, classification, link_prediction
    from dtransx.scoring.inputs import TripleFile, read_candidates
    from dtransx.scoring.loaded import LoadedRun
    from dtransx.scoring.negatives import read_negatives

    loaded = LoadedRun(run, trust_code)
    if against:
        batches = read_negatives(loaded.graph, against, settings)
        print(json.dumps({"against": rank_against(loaded, batches, _warn)}, indent=2))
        return

    def sample(name: str, path: str | None) -> Sample:
        if path is None:
            return Sample.stored(loaded, name)
        return Sample.read(TripleFile(loaded, f"--{name}", path, settings))

    true = sample("test", test)
    allowed = Candidates(loaded.graph, read_candidates(candidates, settings.get("encoding")))
    classified = {}
    if test_negatives:
        tested = true, sample("test-negatives", test_negatives)
        tuned = sample("valid", valid), sample("valid-negatives", valid_negatives)
        classified["classification"] = classification(loaded, tested, tuned)
    ranked = {"test": link_prediction(loaded, true, allowed, _warn)}
    print(json.dumps(ranked | classified, indent=2))


def export(
    run: Run,
    output: Annotated[
        str | None, Option("--output", metavar="FOLDER", help="By default, export in the run.")
    ] = None,
    form: Annotated[Format, Option("--format", help="The format of the files.")] = Format.parquet,
    changed: Annotated[
        bool, Option("--changed", help="Only what is new or changed since training.start_from.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Write the vectors with their labels, and print the manifest."""
    from dtransx.scoring.export.write import export as write
    from dtransx.scoring.loaded import LoadedRun

    loaded = LoadedRun(run, trust_code)
    manifest = write(loaded, output or str(loaded.run.folder / "export"), form.value, changed)
    print(json.dumps(manifest, indent=2))
