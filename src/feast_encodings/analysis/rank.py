"""Which keys carry signal."""

from collections.abc import Mapping

import numpy as np

from feast_encodings.analysis import suspects
from feast_encodings.analysis.search import Curve
from feast_encodings.analysis.study import Study
from feast_encodings.definitions import WoE
from feast_encodings.versions.record import Part

RARE_BELOW = 10
_BANDS = ((0.001, "useless"), (0.01, "weak"), (0.05, "medium"))


class KeyRank(Part):
    key: str
    #: The share of the prior's held-out squared error that the key's best mean removes.
    loss_reduction: float
    #: Of that mean.
    horizon: str
    band: str
    #: For a binary target. It is in-sample, so it flatters a key with many categories.
    information_value: float | None
    categories: int
    #: The share of categories with under RARE_BELOW labels.
    rare_share: float
    advice: str | None


def rank(study: Study, curves: Mapping[str, Curve]) -> list[KeyRank]:
    """Strongest first."""
    information = study.with_({"woe": WoE()}).final().information if study.is_binary else {}
    leaks, ranks = suspects.leaks(study), []
    for key in study.encoding.keys:
        counts, curve = np.bincount(study.labels.coded(key.grouping)[1]), curves[key.prefix]
        counts, leak = counts[counts > 0], leaks.get(key.prefix)
        band = next((name for most, name in _BANDS if curve.sure_gain <= most), "strong")
        ranks.append(
            KeyRank(
                key=key.prefix,
                loss_reduction=curve.gain(),
                horizon=curve.best.horizon,
                band="suspect a leak" if leak else band,
                information_value=information.get(f"{key.prefix}_woe"),
                categories=len(counts),
                rare_share=float((counts < RARE_BELOW).mean()),
                advice=f"it {leak}" if leak else suspects.advice(study, key),
            )
        )
    return sorted(ranks, key=lambda each: -each.loss_reduction)
