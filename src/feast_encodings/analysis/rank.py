"""Which keys carry signal."""

import numpy as np

from feast_encodings.analysis.study import Study
from feast_encodings.analysis.tune import ROWS_SCORED
from feast_encodings.definitions import Mean, WoE
from feast_encodings.versions.record import Part

RARE_BELOW = 10
SUSPECT_ABOVE = 0.5
_BANDS = ((0.02, "useless"), (0.1, "weak"), (0.3, "medium"), (SUSPECT_ABOVE, "strong"))


class KeyRank(Part):
    key: str
    #: For a binary target.
    information_value: float | None
    band: str | None
    #: The share of the prior's held-out squared error that the key's mean removes.
    loss_reduction: float
    categories: int
    #: The share of categories with under RARE_BELOW labels.
    rare_share: float


def information_values(study: Study) -> dict[str, float]:
    """By key; empty unless the target is binary."""
    if not study.is_binary:
        return {}
    found = study.with_({"woe": WoE()}).final().information
    return {name.removesuffix("_woe"): value for name, value in found.items()}


def band(information_value: float) -> str:
    return next((name for most, name in _BANDS if information_value <= most), "suspect a leak")


def rank(study: Study) -> list[KeyRank]:
    """Strongest first."""
    information, ranks = information_values(study), []
    means = {"mean": Mean(), "prior": Mean(min_count=2**62)}
    losses = study.with_(means, scheme=study.held_out).losses(study.sample(ROWS_SCORED))
    for key in study.encoding.keys:
        counts = np.bincount(study.labels.coded(key.columns)[1])
        counts, value = counts[counts > 0], information.get(key.prefix)
        baseline = losses[key.prefix, "prior"]
        ranks.append(
            KeyRank(
                key=key.prefix,
                information_value=value,
                band=None if value is None else band(value),
                loss_reduction=1 - losses[key.prefix, "mean"] / baseline if baseline else 0,
                categories=len(counts),
                rare_share=float((counts < RARE_BELOW).mean()),
            )
        )
    return sorted(ranks, key=lambda each: -information.get(each.key, each.loss_reduction))
