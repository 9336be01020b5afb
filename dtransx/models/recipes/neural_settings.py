"""What a neural model changes in the settings: its defaults, and what cannot work."""

from dtransx.config.settings import Settings
from dtransx.config.stated import PIECES, Raw
from dtransx.errors import InputError
from dtransx.models.recipes import catalog
from dtransx.models.recipes.user_files import is_user_file
from dtransx.neural.model import NeuralModel

# They lie over the defaults of the loss, and under the model's own recipe.
NEURAL_DEFAULTS: Raw = {
    "model": {"inverse": True},
    "negatives": {"count": 1024, "shared": True, "corrupt": "uniform"},
    "regularizer": {"name": "none"},
    "optimizer": {"name": "adagrad", "lr": 0.05, "relation_lr": 0.01},
    "training": {"batch_size": 512, "patience": 3, "min_gain": 0.01},
    "merge": {"warmup_epochs": 2},
}


def _refuse_compiled_routines(settings: Settings) -> None:
    name, negatives = settings.model.name, settings.negatives
    for kind in PIECES[1:]:
        if is_user_file(getattr(settings, kind).name):
            raise InputError(
                f"{kind}.name: {name} trains on PyTorch, which cannot run a {kind} in the lane "
                f"form; choose one of {', '.join(catalog.names(kind))}"
            )
    for key, is_stated, reason in (
        ("model.inverse", not settings.model.inverse, "finds heads through inverse relations"),
        ("negatives.corrupt", negatives.corrupt != "uniform", "replaces both heads and tails"),
        ("negatives.shared", not negatives.shared, "scores a batch against one set of negatives"),
        ("negatives.kept", negatives.kept, "takes the gradients of all its negatives"),
    ):
        if is_stated:
            raise InputError(f"{key}: {name} always {reason}; omit this key")


def _with_whole_tables(settings: Settings) -> Settings:
    """An encoder reads any entity's row, so each group is one node that holds them all."""
    name = settings.model.name
    counts = {"merge.warmup_nodes": (settings.merge.warmup_nodes, 1)}
    for at, group in enumerate(settings.groups):
        counts |= {f"groups.{at}.nodes": (group.nodes, 1), f"groups.{at}.hands": (group.hands, 2)}
    for key, (stated, needed) in counts.items():
        if stated not in (None, needed):
            raise InputError(
                f"{key}: {name} reads its neighbours' rows from any block, so each group is one "
                "node that holds the whole table; omit this key, and add groups for more workers"
            )
    if settings.training.freeze:
        raise InputError(
            f"training.freeze: {name} computes an entity's vector from its neighbours, so new "
            "triples would change the old vectors; omit this key"
        )
    groups = tuple(group.model_copy(update={"nodes": 1, "hands": 2}) for group in settings.groups)
    merge = settings.merge.model_copy(update={"warmup_nodes": 1})
    return settings.model_copy(update={"groups": groups, "merge": merge})


def suited_to_network(settings: Settings, model: NeuralModel) -> Settings:
    _refuse_compiled_routines(settings)
    return _with_whole_tables(settings) if model.encoder else settings
