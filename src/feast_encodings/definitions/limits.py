"""Limits, well above real use. Past one, a call is refused before any work is done."""

from datetime import timedelta

FEATURES_IN_VIEW = 2_000
CLASSES = 200
HIERARCHY_DEPTH = 10
BIN_EDGES = 255
PERMUTATIONS = 100
KEY_BYTES = 65_536
ROWS_IN_ONLINE_REQUEST = 100_000
DURATION = timedelta(days=36_500)
