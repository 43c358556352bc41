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
from feast_encodings.analysis.search import Curve, horizons_of, search
from feast_encodings.analysis.study import Study
from feast_encodings.analysis.tune import tune
from feast_encodings.common.arrays import Floats, to_numpy
from feast_encodings.definitions import Expanding, Key, Mean, WoE
from feast_encodings.definitions.evidence import ALL_HISTORY
from feast_encodings.definitions.statistics.base import Statistic
from feast_encodings.errors import RequestError
from feast_encodings.lifecycle.views import LiveView
from feast_encodings.plan.final import count_name
from feast_encodings.plan.rows import TableRows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KEYS_PLOTTED, POINTS, TIMES, LINES, BARS = 8, 1_500, 120, 4, 12
_SMOOTHINGS = (0.5, 1, 2, 5, 10, 20, 50, 100, 300, 1000, 3000)


def report(view: LiveView, study: Study) -> str:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise RequestError(
            "the report needs matplotlib. Install this package's `report` extra."
        ) from None

    def picture(draw: Callable[..., str], *arguments: Any) -> dict[str, str]:
        figure = Figure(figsize=(4.4, 3.5), dpi=130, layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        title = draw(axes, *arguments)
        figure.savefig(png := io.BytesIO(), format="png", metadata={"Software": None})
        return {"title": title, "png": base64.b64encode(png.getvalue()).decode()}

    curves, live = search(study, _SMOOTHINGS, horizons_of(study)), view.live()
    ranks, tuning = rank(study, curves), tune(study, curves)
    by_name, sections = {key.prefix: key for key in study.encoding.keys}, []
    for name in [each.key for each in ranks][:KEYS_PLOTTED]:
        key = by_name[name]
        pictures = [picture(_shrinkage, study, key), picture(_over_time, study, key)]
        pictures += [picture(_evidence, study, key)] if study.is_binary else []
        sections.append({"key": name, "pictures": [*pictures, picture(_tuning, curves[name])]})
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


def _mean_of(study: Study, key: Key) -> tuple[str, Mean]:
    """The name of the key's steadiest mean, and that mean; or else the default one."""
    statistics = study.encoding.statistics_of(key).items()
    means = [(f"{key.prefix}_{name}", each) for name, each in statistics if isinstance(each, Mean)]
    plain = (pair for pair in means if pair[1].horizon == ALL_HISTORY)
    return next(plain, means[-1] if means else ("Mean()", Mean()))


def _alone(key: Key) -> Key:
    return Key(key.columns, name="k", bins=key.bins)


def _table(study: Study, key: Key, **statistics: Statistic) -> tuple[Any, dict[str, Any]]:
    """The key's categories, and their counts and statistics, without any parent."""
    alone = study.with_(statistics, [_alone(key)])
    table = alone.final().table(key.grouping).table
    columns = {f.name.split("_")[1]: f.name for f in alone.encoding.features if not f.variant}
    columns["n"] = count_name(key.grouping)
    return table.select(key.grouping), {name: to_numpy(table[c]) for name, c in columns.items()}


def _legend(axes: "Axes", handles: list[Any], names: list[str]) -> None:
    """Below the plot, where it covers nothing."""
    legend = axes.figure.legend(
        handles, names, loc="outside lower center", fontsize=7, frameon=False, ncols=2
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _frame(axes: "Axes", values: Floats) -> None:
    """Show these values, and let a few extreme others fall outside and not flatten them."""
    if len(values := values[np.isfinite(values)]) and (spread := np.ptp(values)):
        axes.set_ylim(values.min() - spread / 10, values.max() + spread / 10)


def _shrinkage(axes: "Axes", study: Study, key: Key) -> str:
    undecayed = _mean_of(study, key)[1].with_(half_life=None, window=None, memory=None)
    values = _table(study, key, raw=Mean(0), encoded=undecayed)[1]
    by_count = np.argsort(values["n"])
    shown = np.union1d(by_count[:: len(by_count) // POINTS + 1], by_count[-50:])
    dots = [
        axes.scatter(values["n"][shown], values[name][shown], s=9, color=colour, linewidths=0)
        for name, colour in (("raw", "#b8bec6"), ("encoded", "#1f6fb2"))
    ]
    usual = [
        np.nanquantile(values[n][shown], [q, 1 - q]) for n, q in (("raw", 0.1), ("encoded", 0.002))
    ]
    if len(shown) > 50:
        _frame(axes, np.concatenate(usual))
    axes.set(xscale="log", xlabel="labels in the category")
    _legend(axes, dots, ["raw mean", "encoding"])
    return "Shrinkage against count"


def _over_time(axes: "Axes", study: Study, key: Key) -> str:
    categories, codes = study.labels.coded(key.grouping)
    largest, (name, mean) = np.argsort(-np.bincount(codes))[:LINES], _mean_of(study, key)
    first, last = np.quantile(study.labels.times, [0.01, 1])
    times = np.linspace(first, last, TIMES).astype("M8[ns]")
    rows = categories.table.take(np.repeat(largest, TIMES)).rename_columns(key.columns)
    rows = rows.append_column("__at", [np.tile(times, len(largest))])
    scheme = study.encoding.scheme
    timed = study.with_(
        {"mean": mean}, [_alone(key)], scheme if isinstance(scheme, Expanding) else Expanding(None)
    )
    values = timed.encoded(TableRows(rows, "__at"))[timed.encoding.features[0].name]
    lines = [axes.plot(times, line, linewidth=1)[0] for line in values.reshape(-1, TIMES)]
    _legend(axes, lines, [drift.category_text(categories.table, n)[:32] for n in largest.tolist()])
    axes.tick_params("x", rotation=30)
    return f"{name} over time"


def _evidence(axes: "Axes", study: Study, key: Key) -> str:
    categories, values = _table(study, key, woe=WoE())
    largest = np.argsort(-values["n"])[:BARS]
    largest = largest[np.argsort(values["woe"][largest])]
    woe = values["woe"][largest]
    axes.barh(range(len(woe)), woe, color=np.where(woe > 0, "#c8553d", "#1f6fb2"))
    names = [drift.category_text(categories, row)[:24] for row in largest]
    axes.set_yticks(range(len(woe)), names, parse_math=False)
    return "Weight of evidence of the largest categories"


def _tuning(axes: "Axes", curve: Curve) -> str:
    by_loss = sorted(curve.points, key=lambda point: point.loss)
    best = list(dict.fromkeys(point.horizon for point in by_loss))[: LINES - 1]
    horizons, lines = list(dict.fromkeys([*best, curve.points[0].horizon])), []
    for horizon in horizons:
        points = [point for point in curve.points if point.horizon == horizon]
        gains = [100 * curve.gain(point) for point in points]
        lines += axes.plot([point.smoothing for point in points], gains, linewidth=1)
    axes.scatter([curve.best.smoothing], [100 * curve.gain()], color="black", zorder=3, s=16)
    if curve.gain() > 0 > axes.get_ylim()[0]:
        _frame(axes, np.array([-20, 100]) * curve.gain())
    axes.set(xscale="log", xlabel="smoothing", ylabel="% of the prior's loss removed")
    _legend(axes, lines, horizons)
    return "Held-out gain at the best horizons"
