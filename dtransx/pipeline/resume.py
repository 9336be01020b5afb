"""Whether a command continues the run in its output folder, and with which settings."""

from typing import Any

from dtransx.config.settings import Settings
from dtransx.config.stated import PIECES, flatten
from dtransx.errors import InputError
from dtransx.store.run import Manifest
from dtransx.triples.inputs import changed

# These say where and how a run is watched, kept and judged, and cannot change its model. Data is
# compared by content instead, as are the user's own pieces.
_FREE = ("cluster", "output", "evaluation", "data")
_FREE_TRAINING = "checkpoint_seconds"
_ADVICE = "choose another output, or replace this run with --overwrite"


def _comparable(sections: dict[str, Any], sources: dict[str, str]) -> dict[str, Any]:
    flat = dict(flatten({key: value for key, value in sections.items() if key not in _FREE}))
    del flat[f"training.{_FREE_TRAINING}"]
    for key in (f"{kind}.name" for kind in PIECES):
        flat[key] = sources.get(flat[key], flat[key])
    return {"groups": len(sections["groups"])} | flat


def continued(
    before: Manifest, settings: Settings, sources: dict[str, str], stated: set[str], inputs: Any
) -> Settings:
    """The stored settings with what may change, or an error that names what may not."""
    where = settings.output
    if name := changed(before.inputs, inputs):
        raise InputError(f"{name} has changed since the run in {where} read it; {_ADVICE}")
    old, new = before.settings, settings.model_dump(mode="json")
    then, now = _comparable(old, before.sources), _comparable(new, sources)
    # A key that the user has never stated keeps its stored value, whatever today's default is.
    spoken = {"groups", *stated, *before.stated}
    keys = sorted(now, key=lambda key: (key not in stated, not key.endswith(".name")))
    for key in (key for key in keys if key in spoken and then.get(key) != now[key]):
        was, wanted = then.get(key), now[key]
        if wanted is None and key.startswith(("groups.", "training.blocks")):
            continue  # left to be chosen, and it has been
        if key == "training.epochs" and None not in (was, wanted) and wanted > was:
            if old["optimizer"]["schedule"] == "constant":
                continue
            raise InputError(
                f"training.epochs: the run in {where} cannot be extended, because its learning "
                f"rate falls to 0 at epoch {was}; {_ADVICE}"
            )
        if wanted in sources.values() or was in before.sources.values():
            raise InputError(f"{key}: the code differs from what the run in {where} has; {_ADVICE}")
        raise InputError(f"{key} is {wanted}, but the run in {where} has {was}; {_ADVICE}")

    changes = {name: new["training"][name] for name in ("epochs", _FREE_TRAINING)}
    free = {key: getattr(settings, key) for key in _FREE}
    return Settings(**(old | free | {"training": old["training"] | changes}))
