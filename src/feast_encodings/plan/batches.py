"""A step for each batch of labels, wherever they are."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa

from feast_encodings.definitions.target import Target
from feast_encodings.execute.executor import Address, Executor, Inbox, Message
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.tokens import token_array
from feast_encodings.labels.feeds import Feed
from feast_encodings.labels.labels import Labels
from feast_encodings.labels.revisions import resolved
from feast_encodings.plan.parts import Split, counted, cut, gathered, total


def each_batch(
    feeds: Sequence[Feed],
    kinds: Mapping[str, Kind],
    target: Target,
    executor: Executor,
    work: Callable[[Address, Labels], Iterable[Message]],
    into: Sequence[int],
) -> None:
    """Labels with an event_id are first regrouped, so that each event is whole, and resolved."""
    if not target.event_id:
        executor.start([partial(_of_feed, work, *each) for each in enumerate(feeds)], into)
        return
    read, counts, events = (executor.box() for _ in range(3))

    def keep(address: Address, labels: Labels) -> Iterator[Message]:
        yield Message(read, address, "", labels.table)
        yield counted(counts, "", len(labels))

    executor.start([partial(_of_feed, keep, *each) for each in enumerate(feeds)], [read, counts])
    split = Split(total(gathered(executor, counts), "") // executor.rows_in_part + 1)

    def by_event(inbox: Inbox) -> Iterator[Message]:
        labels = Labels(inbox.table(""), kinds, target)
        parts = split.parts(token_array(labels.table.select([target.event_id])))
        for part, rows in cut(pa.table({"row": pa.arange(0, len(labels))}), parts):
            yield Message(events, (part,), "", labels.take(rows["row"]).table)

    def of_part(inbox: Inbox) -> Iterable[Message]:
        parts = [Labels(table, kinds, target) for table in inbox.tables("")]
        return work((*inbox.address, 0), resolved(Labels.concatenated(parts)))

    executor.step(read, by_event, [events])
    executor.drop(read)
    executor.step(events, of_part, into)
    executor.drop(events)


def _of_feed(
    work: Callable[[Address, Labels], Iterable[Message]], number: int, feed: Feed
) -> Iterator[Message]:
    for batch, labels in enumerate(feed()):
        yield from work((number, batch), labels)
