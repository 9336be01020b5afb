"""From what the user stated to whole settings.

A stated key wins. Then comes the model's recipe for the loss, then the loss's defaults, and then
those of the optimizer.
"""

from typing import Any

from pydantic import ConfigDict, create_model

from dtransx.config.loading import validate
from dtransx.config.settings import Settings
from dtransx.config.stated import PIECES, Raw
from dtransx.errors import InputError
from dtransx.kernels.distances import DOT
from dtransx.models.recipes import catalog
from dtransx.models.recipes.neural_settings import NEURAL_DEFAULTS, suited_to_network
from dtransx.models.recipes.recipe import Recipe
from dtransx.models.recipes.user_files import is_user_file, read_source
from dtransx.neural.model import NeuralModel

_DEFAULT_LOSS = "softmax"
_BASE: Raw = {
    "model": {"name": "complex", "dim": 200},
    "negatives": {"count": 16},
    "regularizer": {"name": "none"},
    "optimizer": {"name": "adagrad", "schedule": "linear"},
}
_OF_ANY_PIECE = ("dim", "inverse", "schedule")
_KEPT = 8  # negatives in a sampled backward pass
_MOST_NUMBERS = 10**9  # in one relation's row, which a node holds several times over
_OWN_NEGATIVES = 64  # where a recipe would share its negatives, but this run does not


def _overlay(under: Raw, over: Raw) -> Raw:
    """Merge by key, except that naming another piece drops the settings of the one replaced."""
    merged = dict(under)
    for key, section in over.items():
        below = under.get(key)
        if isinstance(section, dict) and isinstance(below, dict):
            if "name" in below and section.get("name", below["name"]) != below["name"]:
                below = {name: below[name] for name in _OF_ANY_PIECE if name in below}
            section = below | section
        merged[key] = section
    return merged


def _name(raw: Raw, kind: str) -> Any:
    return raw.get(kind, {}).get("name")


def _user_sources(raw: Raw) -> dict[str, str]:
    names = {kind: _name(raw, kind) for kind in PIECES}
    return {
        name: read_source(f"{kind}.name", name)
        for kind, name in names.items()
        if is_user_file(name)
    }


def _with_recipe(raw: Raw, sources: dict[str, str], of_its_kind: Raw) -> Raw:
    def declared(kind: str, name: Any, attribute: str) -> Raw:
        return dict(getattr(catalog.find(kind, name, sources), attribute, {}))

    model, loss = _name(raw, "model"), _name(raw, "loss")
    recipes = declared("model", model, "RECIPES") if model is not None else {}
    # A user's loss that nobody has defaults for takes the usual one's place, and changes no more.
    if loss is None or (
        is_user_file(loss) and loss not in recipes and not declared("loss", loss, "DEFAULTS")
    ):
        loss = next(iter(recipes), _DEFAULT_LOSS)
    defaults = _overlay(_overlay(_BASE, declared("loss", loss, "DEFAULTS")), of_its_kind)
    model = _name(defaults, "model") if model is None else model
    defaults = _overlay(defaults, {"model": {"name": model}, "loss": {"name": loss}})
    merged = _overlay(_overlay(defaults, declared("model", model, "RECIPES").get(loss, {})), raw)
    return _overlay(declared("optimizer", _name(merged, "optimizer"), "DEFAULTS"), merged)


def _validate(raw: Raw, sources: dict[str, str]) -> Settings:
    """Check each piece's section against the arguments of that piece."""
    sections: dict[str, Any] = {}
    for kind in PIECES:
        base: Any = Settings.model_fields[kind].annotation
        strict = type(base.__name__, (base,), {"model_config": ConfigDict(extra="forbid")})
        options: Any = catalog.options(kind, catalog.find(kind, _name(raw, kind), sources))
        sections[kind] = (create_model(base.__name__, __base__=strict, **options), ...)
    checked = validate(create_model("Settings", __base__=Settings, **sections), raw)
    pieces = {kind: getattr(checked, kind).model_dump() for kind in PIECES}
    return Settings(**(dict(checked) | pieces))


def _can_sample(settings: Settings, recipe: Recipe) -> bool:
    model = recipe.compiled.model
    is_dot = model.metric is DOT and not isinstance(model, NeuralModel)
    return is_dot and settings.negatives.shared and settings.loss.name == "softmax"


def _refuse_what_cannot_work(settings: Settings, recipe: Recipe) -> None:
    pieces, negatives = recipe.compiled.pieces, settings.negatives
    if negatives.shared and not pieces.model.can_share_negatives:
        raise InputError(
            f"negatives.shared: {settings.model.name} cannot share negatives, which needs the dot "
            "or L2 metric and no projection; set it to false"
        )
    if negatives.shared and negatives.corrupt != "uniform":
        raise InputError(
            "negatives.corrupt: shared negatives replace both the head and the tail of every "
            f"triple, so there is no side for {negatives.corrupt} to choose; omit this key"
        )
    if negatives.temperature and pieces.loss.weighs_negatives:
        raise InputError(
            f"negatives.temperature: the {settings.loss.name} loss already weighs negatives by "
            "their scores; omit this key, or choose another loss"
        )
    if negatives.kept and not _can_sample(settings, recipe):
        raise InputError(
            "negatives.kept: a sampled backward pass needs shared negatives, the softmax loss and "
            "a model with the dot metric; omit this key"
        )


def _refuse_what_is_too_large(settings: Settings, recipe: Recipe) -> None:
    if (numbers := max(row.size for row in recipe.compiled.rows.values())) > _MOST_NUMBERS:
        raise InputError(
            f"model.dim: one row of {settings.model.name} would have {numbers:,} numbers with its "
            f"optimizer's state, and may have at most {_MOST_NUMBERS:,}"
        )


def complete(raw: Raw) -> tuple[Settings, dict[str, str]]:
    """The settings, short of what depends on the machine and the data, and users' own sources."""
    for key in (*PIECES, "negatives", "training", "evaluation"):
        if not isinstance(raw.get(key, {}), dict):
            raise InputError(f"{key}: should be a section of keys and values, not {raw[key]!r}")
    sources = _user_sources(raw)
    merged = _with_recipe(raw, sources, {})
    model = Recipe.of(_validate(merged, sources), sources).compiled.model
    if isinstance(model, NeuralModel):
        merged = _with_recipe(raw, sources, NEURAL_DEFAULTS)
    negatives, training = raw.get("negatives", {}), raw.get("training", {})

    implied: Raw = {"negatives": {}, "training": {"keep": "best"}}
    implied["evidence"] = _name(raw, "model") is None and _name(raw, "loss") is None
    if training.get("epochs") is not None and training.get("keep") != "best":
        implied["training"] = {"validate_every": None}
    if isinstance(raw.get("data"), dict) and raw["data"].get("name"):
        implied["evaluation"] = {"unseen": "tie"}
    if merged["negatives"].get("shared"):
        if "shared" not in negatives and (
            not model.can_share_negatives or negatives.get("corrupt") == "bernoulli"
        ):
            implied["negatives"] = {"shared": False, "count": _OWN_NEGATIVES}
        else:
            count = max(merged["negatives"]["count"], _OWN_NEGATIVES)
            implied["negatives"] = {"corrupt": "uniform"}
            if "count" not in negatives:  # one for each triple must not become one for each batch
                implied["negatives"]["count"] = count
    elif "shared" in negatives and "count" not in negatives:
        implied["negatives"] = {"count": min(merged["negatives"]["count"], _OWN_NEGATIVES)}

    settings = _validate(_overlay(_overlay(merged, implied), raw), sources)
    if isinstance(model, NeuralModel):
        settings = suited_to_network(settings, model)
    recipe = Recipe.of(settings, sources)
    suited: Raw = {"kept": _KEPT} if _can_sample(settings, recipe) else {}
    if recipe.compiled.pieces.loss.weighs_negatives:
        suited["temperature"] = 0.0
    suited = {key: value for key, value in suited.items() if key not in negatives}
    settings = settings.model_copy(
        update={"negatives": settings.negatives.model_copy(update=suited)}
    )
    recipe = Recipe.of(settings, sources)
    _refuse_what_cannot_work(settings, recipe)
    _refuse_what_is_too_large(settings, recipe)
    return settings, sources
