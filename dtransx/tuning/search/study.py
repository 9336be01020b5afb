"""Which values to try next, and whether to stop a trial early.

Each suggestion comes from a new Optuna study, made of the recorded trials. So Optuna keeps no
state, and a search that resumes takes the same course as one that was never stopped.
"""

from collections.abc import Sequence
from itertools import chain, repeat
from statistics import median

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from dtransx.config.stated import PIECES
from dtransx.kernels.streams import stream
from dtransx.tuning.search.record import COMPLETE, Curve, Trial
from dtransx.tuning.search.space import Choices, Interval, Space, Values

# Shares of a complete trial's epochs. Earlier MRRs say little, and later ones meet others' decay.
_EARLIEST, _LATEST = 1 / 8, 1 / 2
# Trials that differ in one of these learn at another pace, so their curves are not compared.
_SET_THE_PACE = ("training.epochs", *PIECES, *(f"{kind}.name" for kind in PIECES))
_MOST_DRAWS = 100_000

optuna.logging.set_verbosity(optuna.logging.WARNING)


def _distribution(dimension: Choices | Interval) -> BaseDistribution:
    if isinstance(dimension, Choices):
        return CategoricalDistribution(range(len(dimension.values)))
    low, high = map(dimension.encode, (dimension.low, dimension.high))
    if dimension.unit:
        return IntDistribution(int(low), int(high), log=dimension.log)
    return FloatDistribution(low, high, log=dimension.log)


def suggest(
    space: Space, start: Values, known: Sequence[Trial], taken: Sequence[Trial], seed: int
) -> Values | None:
    """Values that none of the ``taken`` trials has, by the results of the ``known`` ones.

    The first trial has the ``start`` values. ``None`` means that no others are left.
    """
    dimensions = dict(sorted(space.dimensions.items()))  # their order would change the draws
    distributions = {key: _distribution(each) for key, each in dimensions.items()}

    def encoded(values: Values) -> dict[str, float]:
        return {key: dimensions[key].encode(value) for key, value in values.items()}

    study = optuna.create_study(direction="maximize")
    for trial in known:
        is_complete = trial.state == COMPLETE
        result = create_trial(
            # Optuna would ignore a failed trial, and so try its like again.
            state=TrialState.COMPLETE if is_complete else TrialState.PRUNED,
            value=trial.mrr if is_complete else None,
            intermediate_values=dict(trial.curve),
            params=encoded(trial.values),
            distributions=distributions,
        )
        study.add_trial(result)
    if not taken:
        study.enqueue_trial(encoded(start))

    seed = int(stream(seed, "search", len(taken))) % 2**32
    tried = [trial.values for trial in taken]
    for sampler in chain([TPESampler(seed=seed)], repeat(RandomSampler(seed), _MOST_DRAWS)):
        study.sampler = sampler
        drawn = study.ask(distributions).params
        values = {key: each.decode(drawn[key]) for key, each in dimensions.items()}
        if values not in tried:
            return values
    return None


def _best_by(curve: Curve, epoch: int) -> float:
    """Trials validate at different epochs, and start from an MRR of about 0."""
    epochs, mrrs = np.array([(0, 0), *curve]).T
    return float(np.interp(epoch, epochs, np.maximum.accumulate(mrrs)))


def is_poor(values: Values, curve: Curve, known: Sequence[Trial]) -> bool:
    """Whether a trial's last validation leaves it below the median of the complete ones then."""
    peers = [
        trial
        for trial in known
        if trial.state == COMPLETE
        and all(trial.values.get(key) == values.get(key) for key in _SET_THE_PACE)
    ]
    if not (peers and curve):
        return False
    epoch, length = curve[-1][0], median(trial.epochs for trial in peers)
    if not _EARLIEST * length <= epoch <= _LATEST * length:
        return False
    return _best_by(curve, epoch) < median(_best_by(peer.curve, epoch) for peer in peers)
