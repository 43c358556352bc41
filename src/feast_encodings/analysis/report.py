"""One HTML page, with nothing to fetch."""

import base64
import io
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from feast_encodings.analysis import drift
from feast_encodings.analysis.audit import audit
from feast_encodings.analysis.rank import rank
from feast_encodings.analysis.study import Study
from feast_encodings.analysis.tune import KeyTuning, tune
from feast_encodings.common.arrays import to_numpy
from feast_encodings.definitions import Expanding, Key, Mean, WoE
from feast_encodings.definitions.statistics.base import Statistic
from feast_encodings.errors import RequestError
from feast_encodings.lifecycle.views import LiveView
from feast_encodings.plan.final import count_name
from feast_encodings.plan.rows import TableRows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KEYS_PLOTTED, POINTS, TIMES, LINES, BARS = 8, 1_500, 80, 5, 12


def report(view: LiveView, study: Study) -> str:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise RequestError(
            "the report needs matplotlib. Install this package's `report` extra."
        ) from None

    def picture(draw: Callable[..., None], *arguments: Any) -> dict[str, str]:
        figure = Figure(figsize=(4.4, 3), dpi=130, layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        draw(axes, *arguments)
        figure.savefig(png := io.BytesIO(), format="png", metadata={"Software": None})
        return {"title": draw.__doc__ or "", "png": base64.b64encode(png.getvalue()).decode()}

    # Each half-life is a pass over the labels, so the search for others is left to `tune`.
    means = (f.statistic for f in study.encoding.features if isinstance(f.statistic, Mean))
    half_lives = list(dict.fromkeys([None, *(mean.half_life for mean in means)]))
    ranks, tuning, live = rank(study), tune(study, None, half_lives), view.live()
    by_name, sections = {key.prefix: key for key in study.encoding.keys}, []
    for name in [each.key for each in ranks][:KEYS_PLOTTED]:
        key, curve = by_name[name], next(each for each in tuning.keys if each.key == name)
        pictures = [picture(_shrinkage, study, key), picture(_over_time, study, key)]
        pictures += [picture(_evidence, study, key)] if study.is_binary else []
        sections.append({"key": name, "pictures": [*pictures, picture(_tuning, curve)]})
    ids = view.archive.ids()
    pair = ids[: ids.index(live.id) + 1][-2:] if live and live.id != ids[0] else ids[:2]
    template = jinja2.Environment(autoescape=True).from_string(
        (files(__package__) / "report.html").read_text()
    )
    return template.render(
        view=view.name,
        now=datetime.now(UTC),
        encoding=study.encoding,
        labels=len(study.labels),
        live=live,
        audit=audit(view, study, samples=4),
        ranks=ranks,
        sections=sections,
        tuning=tuning,
        drift=drift.diff(view.archive, *map(view.archive.get, pair)) if len(pair) == 2 else None,
    )


def _mean_of(study: Study, key: Key) -> Mean:
    return next(
        (s for s in study.encoding.statistics_of(key).values() if isinstance(s, Mean)), Mean()
    )


def _table(study: Study, key: Key, **statistics: Statistic) -> tuple[Any, dict[str, Any]]:
    """The key's categories, and their counts and statistics, without any parent."""
    alone = study.with_(statistics, Key(key.columns, name="k"))
    table = alone.final().table(key.columns).table
    columns = {f.name.split("_")[1]: f.name for f in alone.encoding.features if not f.variant}
    columns["n"] = count_name(key.columns)
    return table.select(key.columns), {name: to_numpy(table[c]) for name, c in columns.items()}


def _shrinkage(axes: "Axes", study: Study, key: Key) -> None:
    """Shrinkage against count"""
    undecayed = _mean_of(study, key).model_copy(update={"half_life": None, "window": None})
    values = _table(study, key, raw=Mean(0), encoded=undecayed)[1]
    by_count = np.argsort(values["n"])
    shown = np.union1d(by_count[:: len(by_count) // POINTS + 1], by_count[-50:])
    for name, label, colour in (("raw", "raw mean", "#b8bec6"), ("encoded", "encoding", "#1f6fb2")):
        axes.scatter(
            values["n"][shown], values[name][shown], s=9, color=colour, label=label, linewidths=0
        )
    axes.set(xscale="log", xlabel="labels in the category")
    axes.legend(fontsize=8, frameon=False)


def _over_time(axes: "Axes", study: Study, key: Key) -> None:
    """The largest categories over time"""
    categories, codes = study.labels.coded(key.columns)
    largest = np.argsort(-np.bincount(codes))[:LINES]
    times = np.linspace(
        np.quantile(study.labels.times, 0.01), study.labels.times.max(), TIMES
    ).astype("M8[ns]")
    rows = categories.table.take(np.repeat(largest, TIMES)).append_column(
        "__at", [np.tile(times, len(largest))]
    )
    scheme = (
        study.encoding.scheme if isinstance(study.encoding.scheme, Expanding) else Expanding(None)
    )
    timed = study.with_({"mean": _mean_of(study, key)}, Key(key.columns), scheme)
    values = timed.encoded(TableRows(rows, "__at"))[timed.encoding.features[0].name]
    lines = [axes.plot(times, line, linewidth=1)[0] for line in values.reshape(-1, TIMES)]
    names = [drift.category_text(categories.table, code)[:24] for code in largest]
    for text in axes.legend(lines, names, fontsize=7, frameon=False, ncols=2).get_texts():
        text.set_parse_math(False)
    axes.tick_params("x", rotation=30)


def _evidence(axes: "Axes", study: Study, key: Key) -> None:
    """Weight of evidence of the largest categories"""
    categories, values = _table(study, key, woe=WoE())
    largest = np.argsort(-values["n"])[:BARS]
    largest = largest[np.argsort(values["woe"][largest])]
    woe = values["woe"][largest]
    axes.barh(range(len(woe)), woe, color=np.where(woe > 0, "#c8553d", "#1f6fb2"))
    names = [drift.category_text(categories, row)[:24] for row in largest]
    axes.set_yticks(range(len(woe)), names, parse_math=False)


def _tuning(axes: "Axes", tuning: KeyTuning) -> None:
    """Held-out loss against smoothing"""
    for half_life in dict.fromkeys(point.half_life for point in tuning.curve):
        points = [point for point in tuning.curve if point.half_life == half_life]
        label = f"{half_life.total_seconds() / 3600:g} h" if half_life else "no decay"
        axes.plot([p.smoothing for p in points], [p.loss for p in points], linewidth=1, label=label)
    axes.scatter([tuning.best.smoothing], [tuning.best.loss], color="black", zorder=3, s=16)
    axes.set(xscale="log", xlabel="smoothing")
    axes.legend(fontsize=7, frameon=False, ncols=2)
