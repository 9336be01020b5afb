"""Knowledge graph embeddings, trained on a laptop or a Dask cluster."""

from __future__ import annotations

import typing as _typing

from dtransx.errors import InputError, RunError
from dtransx.version import __version__ as __version__

if _typing.TYPE_CHECKING:
    import os
    from collections.abc import Callable, Mapping

    from distributed import Client

    from dtransx.scoring.model import TrainedModel

__all__ = ["InputError", "RunError", "load", "run"]


def run(
    config: str | os.PathLike[str] | Mapping[str, _typing.Any],
    client: Client | None = None,
    overwrite: bool = False,
    on_epoch: Callable[[dict[str, _typing.Any]], object] | None = None,
) -> TrainedModel:
    """Train and evaluate, or resume, as a YAML file or a mapping says, and return the model.

    ``client`` is a Dask client to run on, and is left open. ``overwrite`` replaces the run that is
    in the output folder. ``on_epoch`` is called with each new row of ``history.csv``, as a dict.
    """
    from dtransx.pipeline import stages

    return stages.run(config, client=client, overwrite=overwrite, on_epoch=on_epoch)


def load(path: str | os.PathLike[str], *, trust_code: bool = False) -> TrainedModel:
    """Open a run folder. A model from a user's own file scores only with ``trust_code``."""
    from dtransx.scoring.loaded import LoadedRun
    from dtransx.scoring.model import TrainedModel

    return TrainedModel(LoadedRun(path, trust_code))
