"""What a user declares: frozen models that do no I/O."""

from feast_encodings.definitions.keys import Key
from feast_encodings.definitions.schemes import Expanding, KFold
from feast_encodings.definitions.statistics.count import Count
from feast_encodings.definitions.statistics.mean import Mean
from feast_encodings.definitions.target import Target

__all__ = ["Count", "Expanding", "KFold", "Key", "Mean", "Target"]
