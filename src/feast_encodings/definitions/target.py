"""The label, and when it becomes known."""

from pydantic import Field

from feast_encodings.definitions.model import Duration, Model, Name, Scalar


class Target(Model):
    """The column to encode against.

    A label's time is the latest of its event time, `known_at` (a column) and event time + `delay`.
    Numbers and booleans are used as they are; `positive` turns any other column into 0 and 1.

    >>> Target("outcome", positive="fraud", known_at="decided_at").columns
    {'outcome': 'the target', 'decided_at': 'known_at'}
    """

    column: Name = Field(kw_only=False)
    known_at: Name | None = None
    delay: Duration | None = None
    positive: Scalar | None = None

    @property
    def columns(self) -> dict[str, str]:
        """The source columns that it reads, each with its role."""
        roles = {self.column: "the target", self.known_at: "known_at"}
        return {column: role for column, role in roles.items() if column}
