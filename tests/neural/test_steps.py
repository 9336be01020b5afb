"""A step on PyTorch, against finite differences of the plain formulas."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from dtransx.errors import RunError
from dtransx.kernels.training import Hyperparameters, Rows
from dtransx.neural.edges import EncoderGraph
from dtransx.neural.learner import Learner, StepInputs
from dtransx.neural.optimizers import OPTIMIZERS
from dtransx.neural.step import Objective, Step
from tests import naive
from tests.support import DIM, ROOT

ENTITIES, RELATIONS, RATES = 9, 3, (0.01, 0.02)
NO_DROPOUT = {f"{place}_dropout": 0 for place in ("input", "feature", "hidden")}
CONVE = {"name": "conve", "channels": 2, **NO_DROPOUT}
RGCN = {"name": "rgcn", "neighbors": 99, "dropout": 0}
TUCKER = {"name": str(ROOT / "examples/pieces/tucker.py"), "relation_dim": 3, "dropout": 0}


class Case:
    """Random rows, a graph, and two batches of its triples that ask for both sides."""

    def __init__(self, model, weighted=False, **sections):
        sections = {"loss": None, "optimizer": {"name": "sgd"}} | sections
        self.compiled = naive.recipe(model=model | {"dim": DIM}, **sections).compiled
        self.rng = rng = np.random.default_rng(0)
        counts = {"entity": ENTITIES, "relation": RELATIONS, "dense": 1}
        self.rows = {kind: row.start(rng, counts[kind]) for kind, row in self.compiled.rows.items()}
        for table in self.tables(self.rows).values():
            table += rng.uniform(0, 0.2, table.shape)
        self.triples = np.unique(rng.integers(0, (ENTITIES, RELATIONS, ENTITIES), (40, 3)), axis=0)
        targets = rng.permutation(self.triples)[:7]
        self.targets = np.vstack([targets, targets[:1]])  # and so a query with two answers
        h, r, t = self.targets.T
        self.weights = rng.uniform(0.5, 2, (2, len(h))) if weighted else np.ones((2, len(h)))
        self.batches = []
        for side, (given, answer) in enumerate([(h, t), (t, h)]):
            bits = [self.weights[side].astype("f4").view("i4")] if weighted else []
            samples = np.column_stack([given, r, np.full(len(h), side), answer, *bits])
            self.batches.append((samples.astype("i4"), rng.integers(ENTITIES, size=12)))

    def tables(self, rows):
        """Views of the parameters, by name."""
        found = {}
        for kind, row in self.compiled.rows.items():
            for column in row.parameters():
                table = rows[kind][:, column.start : column.stop].reshape(-1, *column.shape)
                found[column.name] = table[0] if kind == "dense" else table
        return found

    def plain_loss(self, rows):
        tables, names, pieces = self.tables(rows), self.compiled.names, self.compiled.pieces
        vectors = tables.get("entities")
        if vectors is None:
            hidden = {(min(h, t), r, max(h, t)) for h, r, t in self.targets}
            shown = [
                (h, r, t) for h, r, t in self.triples if (min(h, t), r, max(h, t)) not in hidden
            ]
            vectors = naive.encode(tables, shown)
        relations = tables["relations"], tables["inverse_relations"]
        asked = sorted({(e, r, side) for own, _ in self.batches for e, r, side in own[:, :3]})
        inputs = np.array([vectors[e] for e, _, _ in asked]), [relations[s][r] for _, r, s in asked]
        network = naive.NETWORKS.get(names["model"], naive.tucker)
        queries = network(inputs[0], np.array(inputs[1]), tables, training=True)
        total, loss = 0, naive.LOSSES[names["loss"]]
        for (samples, drawn), weights in zip(self.batches, self.weights, strict=True):
            for (e, r, side, answer), weight in zip(samples[:, :4], weights, strict=True):
                query = queries[asked.index((e, r, side))]
                scores = vectors[drawn[drawn != answer]] @ query
                shares = np.exp(scores / pieces.temperature if pieces.temperature else 0 * scores)
                shares = self.shares.setdefault((e, r, side, answer), shares / shares.sum())
                used = vectors[e], vectors[answer], relations[side][r]
                penalty = sum(naive.PENALTIES[names["regularizer"]](each, 1) for each in used)
                own = loss(query @ vectors[answer], scores, shares, ENTITIES)
                total += weight * (own + pieces.regularizer.weight * penalty)
        return total

    def step(self, boosts=None):
        """Changes the rows. Returns the loss, and the plain formula's at the rows before."""
        compiled, self.shares = self.compiled, {}  # the negatives' weights count as constants
        self.before = {kind: rows.astype(float) for kind, rows in self.rows.items()}
        boosts = {kind: np.ones(len(rows), "f4") for kind, rows in self.rows.items()} | (
            boosts or {}
        )
        parameters = {kind: Rows(rows, boosts[kind]) for kind, rows in self.rows.items()}
        hyper, encoder = Hyperparameters.of(compiled.pieces, ENTITIES), compiled.model.encoder
        learner = Learner(
            Objective(compiled.model, compiled.names, hyper), compiled.rows, parameters
        )
        graph = encoder and EncoderGraph(self.triples, ENTITIES, encoder.neighbors)
        loss = learner.learn([StepInputs(self.batches, *RATES)], graph, threads=1, seed=0)
        return loss, self.plain_loss(self.before)

    def assert_descends(self):
        """Each table's step under SGD, along a random direction."""
        np.testing.assert_allclose(*self.step(), rtol=1e-4)
        after = self.tables(self.rows)
        for name, table in self.tables(self.before).items():
            if "running" in name or "tracked" in name:
                continue
            start, along = table.copy(), self.rng.standard_normal(table.shape)

            def loss_at(distance, table=table, start=start, along=along):
                table[:] = start + distance * along
                return self.plain_loss(self.before)

            slope = (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6
            table[:], rate = start, RATES[name not in ("entities", "features")]
            found = np.sum((start - after[name]) * along) / rate
            assert found == pytest.approx(slope, rel=2e-3, abs=2e-3), name


@pytest.mark.parametrize(
    "model",
    [CONVE, TUCKER, RGCN | {"blocks": 3}, RGCN | {"bases": 2, "layers": 2}, RGCN | {"layers": 3}],
    ids=["conve", "tucker", "blocks", "bases", "deep"],
)
def test_a_step_follows_the_formula_without_the_targets_edges(model):
    Case(model).assert_descends()


@pytest.mark.parametrize("regularizer", naive.PENALTIES)
@pytest.mark.parametrize("loss", naive.LOSSES)
def test_every_loss_and_penalty_with_weights(loss, regularizer):
    Case(CONVE, True, loss={"name": loss}, regularizer={"name": regularizer}).assert_descends()


@pytest.mark.parametrize("name", naive.STEPS)
def test_every_optimizer_keeps_the_state_that_the_compiled_one_does(name):
    compiled = naive.recipe(optimizer={"name": name}).compiled
    state = np.zeros(compiled.rows["entity"].size - DIM)
    ours = torch.zeros(1, len(state), dtype=float)
    for gradient in np.random.default_rng(0).standard_normal((3, DIM)):
        step = OPTIMIZERS[name](
            torch.tensor(gradient[None]), ours, compiled.pieces.optimizer.constants
        )
        np.testing.assert_allclose(step[0], naive.STEPS[name](gradient, state))
        np.testing.assert_allclose(ours[0], state)


def test_boosts_scale_steps_and_frozen_rows_keep_their_bits():
    plain, boosted = (Case(CONVE) for _ in range(2))
    factors = np.arange(ENTITIES, dtype="f4") % 3
    plain.step(), boosted.step({"entity": factors})
    steps = [case.rows["entity"] - case.before["entity"] for case in (plain, boosted)]
    assert steps[0][::3].any() and not steps[1][::3].any()
    np.testing.assert_allclose(steps[1], steps[0] * factors[:, None], atol=1e-6)


def test_a_buffer_or_a_parameter_that_the_module_replaces_is_kept(tmp_path):
    replacing = (
        "self.entity_norm.running_mean = torch.full_like(entity[0], 7.0); "
        "self.core.data = self.core.data.clamp(-0.1, 0.1); pairs = "
    )
    path = tmp_path / "replacing.py"
    source = (ROOT / TUCKER["name"]).read_text().replace("self.entity_norm(entity)", "entity")
    path.write_text(source.replace("pairs = ", replacing))
    case = Case(TUCKER | {"name": str(path)})
    case.step()
    before, after = case.tables(case.before), case.tables(case.rows)
    assert (after["network_entity_norm_running_mean"] == 7).all()
    moved = after["network_core"] - before["network_core"].clip(-0.1, 0.1)
    assert 1e-4 < np.median(abs(moved)) < 0.1


def test_a_full_gpu_is_one_message(monkeypatch):
    def allocate(*_):
        raise torch.cuda.OutOfMemoryError("tried to allocate 9 GiB")

    monkeypatch.setattr(Step, "loss", allocate)
    with pytest.raises(RunError, match=r"memory is full .*9 GiB.* training.batch_size"):
        Case(CONVE).step()
