"""What a user declares: frozen models that do no I/O."""

from feast_encodings.definitions.keys import Key
from feast_encodings.definitions.schemes import Expanding, KFold, LeaveOneOut, Ordered
from feast_encodings.definitions.statistics.base import Statistic
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.definitions.statistics.count import Count, Frequency
from feast_encodings.definitions.statistics.extremes import Max, Min
from feast_encodings.definitions.statistics.mean import Mean, Sigmoid
from feast_encodings.definitions.statistics.quantile import Median, Quantile
from feast_encodings.definitions.statistics.std import Std
from feast_encodings.definitions.statistics.woe import WoE
from feast_encodings.definitions.target import Target

#: Three means to start from: of a category's last few labels, its recent ones, and all of them.
HORIZONS: dict[str, Statistic] = {
    "last": Mean(1, memory=2),
    "recent": Mean(5, memory=20),
    "mean": Mean(),
}

__all__ = [
    "HORIZONS",
    "Code",
    "Count",
    "Expanding",
    "Frequency",
    "KFold",
    "Key",
    "LeaveOneOut",
    "Max",
    "Mean",
    "Median",
    "Min",
    "Ordered",
    "Quantile",
    "Sigmoid",
    "Std",
    "Target",
    "WoE",
]
