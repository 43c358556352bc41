"""Finding the definition that predicts best, one change at a time."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

import numpy as np

from feast_encodings.analysis import suspects
from feast_encodings.analysis.candidates import Candidates, Proposal, statistic_names, without
from feast_encodings.analysis.judge import Judge, Verdict
from feast_encodings.analysis.study import Study
from feast_encodings.common.log import logger
from feast_encodings.definitions import Expanding, KFold
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.errors import RequestError
from feast_encodings.labels.intake import check_row_ids
from feast_encodings.lifecycle.progress import Progress, silent
from feast_encodings.versions.record import Part

#: Definitions whose merits are closer than this are near equals, and the simpler one wins.
NEAR = 0.001
#: For each second allowed: the rows that the model sees, and the labels times keys to encode.
_ROWS_A_SECOND, _VALUES_A_SECOND = 1_500, 40_000
_REFRESHES = tuple(timedelta(seconds=n) for n in (86_400, 3_600, 60, 10))


class Trial(Part):
    change: str
    score: float
    features: int
    kept: bool


class Refresh(Part):
    every: timedelta
    score: float


class Evidence(Part):
    """Scores are means over the test periods. They chose the definition, so they flatter it."""

    rows_field = "trials"

    metric: str
    #: Of the inputs alone, of the view as it was given, and of the suggestion.
    without_encodings: float
    as_given: float
    score: float
    trials: list[Trial]
    #: What the suggestion would score if it were refreshed more often.
    faster: list[Refresh]
    #: Anything to know before using it.
    notes: list[str]


@dataclass
class _Climb:
    judge: Judge
    progress: Progress
    seconds: float
    started: float
    best: Encoding
    verdict: Verdict
    #: The highest merit so far. Near equals are measured from it, or small losses would add up.
    peak: float
    longest_trial: float = 0
    trials: list[Trial] = field(default_factory=list)

    def has_time(self, trials: int) -> bool:
        return time.monotonic() + trials * self.longest_trial < self.started + self.seconds

    def judged(self, change: str, encoding: Encoding) -> Verdict:
        start = time.monotonic()
        self.progress(f"Trying {change}", int(start - self.started), int(self.seconds))
        verdict = self.judge.verdict(encoding)
        self.longest_trial = max(0.8 * self.longest_trial, time.monotonic() - start)
        logger.info("Tried %s: %s %.4g", change, self.judge.metric, verdict.score)
        return verdict

    def attempt(
        self, proposals: Iterable[Proposal], near: float = NEAR, *, anyway: bool = False
    ) -> None:
        # Time is kept for the refreshes, and is checked first because a proposal takes some too.
        for change, encoding in proposals if anyway or self.has_time(5) else ():
            if encoding != self.best and (anyway or self.has_time(3)):
                verdict, size = self.judged(change, encoding), len(encoding.features)
                is_simpler = size < len(self.best.features)
                bar = self.peak - near if is_simpler else self.verdict.merit + NEAR
                if kept := verdict.merit > bar:
                    self.best, self.verdict = encoding, verdict
                    self.peak = max(self.peak, verdict.merit) if near == NEAR else verdict.merit
                self.trials.append(
                    Trial(change=change, score=verdict.score, features=size, kept=kept)
                )


def suggest(
    study: Study,
    inputs: Sequence[str],
    row_id: str | None,
    seconds: float,
    progress: Progress,
    started: float,
) -> tuple[Encoding, Evidence]:
    """The study must have kept `inputs` and `row_id`. The time counts from `started`."""
    study.check_target()
    study = replace(study, progress=silent)  # the time allowed is the one measure of progress
    given, notes = study.encoding, []
    if leaking := set(inputs) & {given.target.column, given.target.known_at}:
        raise RequestError(f"'{leaking.pop()}' is not known before the label. Drop it from inputs.")
    if row_id := row_id and (given.target.event_id or row_id):
        study = replace(study.with_({}, scheme=KFold(row_id)), encoding=given)
        check_row_ids(study.labels, KFold(row_id))
    if len(study.labels) > (most := int(max(seconds, 2) * _VALUES_A_SECOND) // len(given.keys)):
        notes.append(
            f"To keep to the time, it used the latest {most:,} of {len(study.labels):,} labels."
        )
        latest = np.sort(np.argsort(study.labels.times, kind="stable")[-most:])
        study = replace(study, labels=study.labels.take(latest))
    notes += [
        f"'{key}' {evidence}. Check that it is not set after the outcome."
        for key, evidence in suspects.leaks(study).items()
    ]
    rows = int(max(seconds, 2) * _ROWS_A_SECOND)
    judge, candidates = Judge(study, inputs, rows), Candidates(study, inputs, row_id, rows)
    nothing, as_given = judge.verdict(None), judge.verdict(given)
    climb = _Climb(judge, progress, seconds, started, given, as_given, as_given.merit)

    climb.attempt(candidates.starts(), anyway=True)
    climb.attempt(candidates.horizons(climb.best))
    climb.attempt(candidates.smoothings(climb.best))
    tested = np.concatenate([period.test for period in judge.periods])
    climb.attempt(
        (
            f"with {', '.join(k.prefix for k in keys)}",
            climb.best.with_(keys=[*climb.best.keys, *keys]),
        )
        for keys in candidates.crosses(climb.best, tested, climb.verdict.residuals)
    )
    for name in statistic_names(climb.best):
        climb.attempt([(f"without '{name}'", without(climb.best, name))])
    for key in candidates.weakest_first(climb.best):
        if others := [each for each in climb.best.keys if each.prefix != key.prefix]:
            # On few rows a model's score moves by chance, which must not save a key of noise.
            near = max(NEAR, 0.5 / len(tested) ** 0.5) if candidates.is_noise(key) else NEAR
            climb.attempt([(f"without {key.prefix}", climb.best.with_(keys=others))], near)

    if type(climb.best.scheme) is not type(given.scheme):
        notes.append(
            "It assumes a materialize every day."
            if isinstance(climb.best.scheme, Expanding)
            else "KFold serves what it was built from: build a version from the training period."
        )
    return climb.best, Evidence(
        metric=judge.metric,
        without_encodings=nothing.score,
        as_given=as_given.score,
        score=climb.verdict.score,
        trials=climb.trials,
        faster=_faster(climb),
        notes=notes,
    )


def _faster(climb: _Climb) -> list[Refresh]:
    scheme = climb.best.scheme
    found: list[Refresh] = []
    if isinstance(scheme, Expanding) and scheme.every:
        for every in [every for every in _REFRESHES if every < scheme.every][:2]:
            if not found or climb.has_time(1):
                faster = climb.best.with_(scheme=scheme.with_(every=every))
                found.append(
                    Refresh(
                        every=every, score=climb.judged(f"a refresh every {every}", faster).score
                    )
                )
    return found
