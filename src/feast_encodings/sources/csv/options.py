"""Options for reading CSV. Each class is one place where users write them, so that an error can
spell its remedy for that place."""

import shlex
from typing import Any


class CsvOptions(dict[str, Any]):
    """Given to a method of `Encodings`."""

    def spell(self, name: str, value: object) -> str:
        return f"csv_options={ {name: value} }"


class SourceOptions(CsvOptions):
    def spell(self, name: str, value: object) -> str:
        return f"CsvSource(..., options={ {name: value} })"


class CommandOptions(CsvOptions):
    def spell(self, name: str, value: object) -> str:
        return f"--csv-option {name}={shlex.quote(str(value))}"
