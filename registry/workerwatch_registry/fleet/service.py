"""The fleet, as the protocols see it: updates in, standings out."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

from workerwatch.errors import Refused, Unavailable
from workerwatch.wire import DirectoryUpdate, SourceReport
from workerwatch_registry.fleet.accounts import Accounts
from workerwatch_registry.fleet.committer import Committer, Decide, Job, Result, Ticket
from workerwatch_registry.fleet.event_log import EventLog
from workerwatch_registry.fleet.follower import Follower
from workerwatch_registry.fleet.health import Health
from workerwatch_registry.fleet.janitor import Janitor
from workerwatch_registry.fleet.standing import Standing, stand
from workerwatch_registry.fleet.sweeper import sweep
from workerwatch_registry.fleet.totals import Totals
from workerwatch_registry.fleet.view import View
from workerwatch_registry.history.queries import History
from workerwatch_registry.model.keys import Kind, key_of
from workerwatch_registry.model.lifecycle import Update, apply
from workerwatch_registry.model.records import Listed, Record, Source, Worker
from workerwatch_registry.model.sources import hear_source
from workerwatch_registry.model.updates import Clock, Outcome, Sender
from workerwatch_registry.settings import Settings
from workerwatch_registry.store.protocol import Store, StoreError

# Long reads give way to reports after this many workers.
SLICE = 50
CATCH_UP_SECONDS = 2.0


class Overloaded(Unavailable):
    """Too many updates wait for the store. Counted already, unlike other refusals."""


class Fleet:
    """Writes return only once they are stored. Call `catch_up` before a read. A tenant of None is all."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.settings = settings
        self.health = Health()
        self.view = View(settings)
        self.accounts = Accounts(store, self.health, settings)
        self.events = EventLog(store, self.view.partitions)
        self.history = History(store, settings)
        self.janitor = Janitor(store, self.accounts, self.health, settings)
        # Set and replaced after each sync, for those who wait for news.
        self.synced = asyncio.Event()
        self._followers: list[Follower] = []
        self._committers: dict[int, Committer] = {}
        for lane in store.lanes:
            # Two to a lane, so that we prepare one batch while the store works on the other.
            for half in (lane[::2], lane[1::2]):
                self._committers |= dict.fromkeys(
                    half, Committer(store, self.view, self.accounts, self.health, settings)
                )
            self._followers.append(Follower(store, self.view, lane, partial(self._after_sync, lane)))

    async def run(self) -> None:
        """Commit, follow, sweep and tidy until cancelled."""
        loops = [follower.run() for follower in self._followers]
        loops += [committer.run() for committer in set(self._committers.values())]
        loops.append(self.janitor.run(lambda: self.now() if self.loaded else None))
        tasks = set(map(asyncio.create_task, loops))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()  # none of them ends, except by a fault
        finally:
            # Again and again, since Python 3.11's wait_for, which redis-py uses, can swallow a cancellation.
            while tasks := {task for task in tasks if task.cancel()}:
                await asyncio.wait(tasks, timeout=0.1)

    def _after_sync(self, lane: Sequence[int]) -> None:
        # A worker's source may be in any partition, and without it the worker would be misjudged.
        if self.loaded:
            for index in lane:
                sweep(self.view, self.view.partitions[index], self._committers[index])
        done, self.synced = self.synced, asyncio.Event()
        done.set()

    @property
    def loaded(self) -> bool:
        """Whether every partition has been read at least once."""
        return all(partition.loaded for partition in self.view.partitions)

    @property
    def up(self) -> bool:
        """Whether the whole view is current and the whole store takes writes."""
        return all(partition.up for partition in self.view.partitions)

    def now(self) -> float:
        """The store's time."""
        return self.view.partitions[0].clock().now

    def clock_of(self, name: str) -> Clock:
        """The clock by which reads judge a record of this name. It stands still while we are cut off."""
        return self.view.partition_of(name).synced

    async def update(self, updates: Sequence[tuple[Sender, Update]]) -> list[Result]:
        """Apply updates in order. Each result is the worker as it then stood, or a Refused or Unavailable."""
        context = self.view.context

        def deciding(sender: Sender, update: Update) -> Decide:
            return lambda worker, clock: apply(worker, update, sender, clock, context)

        return await self._submit(
            [("worker", sender.tenant, sender.user, u.worker, deciding(sender, u)) for sender, u in updates]
        )

    async def update_one(self, sender: Sender, update: Update) -> Worker | None:
        """Apply one update, raising what `update` would return."""
        record = _raising((await self.update([(sender, update)]))[0])
        return record if isinstance(record, Worker) else None

    async def forget(self, tenant: str, user: str, name: str, kind: Kind = "worker") -> None:
        """Remove a record."""
        _raising((await self._submit([(kind, tenant, user, name, lambda *_: Outcome(None))]))[0])

    async def hear_source(self, sender: Sender, report: SourceReport, *, control: bool) -> None:
        """Take a source's heartbeat. Another user's source needs `control`."""

        def decide(source: Source | None, clock: Clock) -> Outcome:
            if source is not None and source.user != sender.user and not control:
                raise Refused(f"source {report.source!r} is another user's", 403, "source")
            return Outcome(hear_source(source, report, sender, clock))

        _raising((await self._submit([("source", sender.tenant, "", report.source, decide)]))[0])

    async def update_directory(self, tenant: str, update: DirectoryUpdate) -> None:
        """Set queues and tasks."""

        def setting(make: Callable[..., Listed]) -> Decide:
            return lambda _, clock: Outcome(make(tenant, clock.now + update.ttl))

        changes: list[tuple[Kind, str, str, str, Decide]] = []
        changes += (("queue", tenant, "", q.id, setting(partial(Listed, queue=q))) for q in update.queues)
        changes += (("task", tenant, "", t.id, setting(partial(Listed, task=t))) for t in update.tasks)
        for result in await self._submit(changes):
            _raising(result)

    async def _submit(self, changes: Sequence[tuple[Kind, str, str, str, Decide]]) -> list[Result]:
        if not changes:
            return []
        if self.health.waiting and self.health.waiting + len(changes) > self.settings.max_waiting:
            for change in changes:
                self.view.partition_of(change[3]).excuse = True
            self.health.refused["overload"] += len(changes)
            raise Overloaded(f"more than --max-waiting, {self.settings.max_waiting}, wait to be stored", 1)
        ticket = Ticket(len(changes))
        for index, (kind, tenant, user, name, decide) in enumerate(changes):
            partition = self.view.partition_of(name)
            if partition.following:
                job = Job(partition, key_of(kind, tenant, user, name), decide, ticket, index)
                self._committers[partition.index].submit(job)
            else:
                partition.excuse = True
                ticket.settle(index, Unavailable("the store is down, or has yet to be read", 1))
        return await ticket.done

    async def catch_up(self, patience: float = CATCH_UP_SECONDS) -> None:
        """Bring the view up to this moment. Past `patience`, what is behind counts as cut off."""
        waits = {asyncio.ensure_future(follower.catch_up()): follower for follower in self._followers}
        try:
            _, behind = await asyncio.wait(waits, timeout=patience)
        finally:
            for wait in waits:
                wait.cancel()
        for wait in behind:
            for partition in waits[wait].partitions:
                partition.lagging = True

    async def ready(self) -> None:
        """Catch up, and raise Unavailable if the fleet has never been read, rather than call it empty."""
        await self.catch_up()
        if not self.loaded:
            raise Unavailable("the store has yet to be read", 1)

    async def refresh_accounts(self, patience: float) -> None:
        """Read the counters. Where that fails, the last values stand."""
        with contextlib.suppress(StoreError, TimeoutError):
            async with asyncio.timeout(patience):
                await self.accounts.refresh()

    async def survey(
        self, tenant: str | None, *, name: str | None = None, keep_key: Callable[[str], bool] | None = None
    ) -> AsyncIterator[list[Standing]]:
        """Every worker, or those with this id or such a key, in slices between which reports get their turn."""
        tenants = self.view.tenants
        for partition in self.view.partitions if name is None else [self.view.partition_of(name)]:
            entries, clock, up = list(partition.entries.values()), partition.synced, partition.up
            if name is not None:
                entries = [e for e in entries if type(e.record) is Worker and e.record.report.worker == name]
            if keep_key is not None:
                entries = [entry for entry in entries if keep_key(entry.key)]
            for start in range(0, len(entries), SLICE):
                yield [
                    stand(entry, tenants[entry.record.tenant], clock, up)
                    for entry in entries[start : start + SLICE]
                    if type(entry.record) is Worker and (tenant is None or entry.record.tenant == tenant)
                ]
                await asyncio.sleep(0)

    def totals(self, tenant: str | None) -> dict[str, Totals]:
        """Empty totals for the tenants that a reader sees."""
        names = [tenant] if tenant is not None else sorted(self.view.tenants) or [""]
        return {name: Totals(name, self.view.tenants[name], self.settings.idle_below) for name in names}


def _raising(result: Result) -> Record | None:
    if isinstance(result, Exception):
        raise result
    return result
