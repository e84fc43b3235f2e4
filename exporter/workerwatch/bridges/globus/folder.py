"""Following a folder of batch files, where files come, break, change and go."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from workerwatch.bridges.globus.batch import Batch
from workerwatch.bridges.globus.batch_files import batch_files, read_batch
from workerwatch.bridges.globus.ledger import Ledger, Progress, remove_drafts
from workerwatch.bridges.globus.monitor import Check, same_work
from workerwatch.bridges.globus.service import Service
from workerwatch.errors import WorkerwatchError
from workerwatch.files import write_atomically


class Survey:
    """One look at the folder: the batches to check, those whose files have gone, and what is wrong with the rest."""

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        self.problems: list[str] = []
        self.checks: list[Check] = []
        self.gone: list[Progress] = []
        known = ledger.all_progress(self.problems)
        batches = self._read(folder, known)
        for worker, progress in known.items():
            batch = batches.get(worker)
            if progress.final and not progress.reported and (batch is None or not same_work(batch, progress.batch)):
                batches[worker] = progress.batch  # its end is owed to the registry, before any successor begins
            elif batch is None and not progress.final and not progress.withdrawn:
                self.gone.append(progress)
        for worker, batch in batches.items():
            last = known.get(worker)
            if last is None or not (last.reported and same_work(last.batch, batch)):
                self.checks.append(Check(batch, ledger, progress=last))
        try:
            ledger.prune(known[worker] for worker in batches.keys() & known.keys())
        except OSError as error:
            self.problems.append(f"cannot tidy {ledger.folder}: {error.strerror}")

    def _read(self, folder: Path, known: dict[str, Progress]) -> dict[str, Batch]:
        last_good = {p.batch.origin: p.batch for p in known.values() if not p.withdrawn}
        batches: dict[str, Batch] = {}
        # Files that are followed already come first, so that a newcomer cannot take a worker's name from one.
        for path in sorted(batch_files(folder), key=lambda path: path.name not in last_good):
            try:
                batch = read_batch(path)
            except WorkerwatchError as error:
                self.problems.append(str(error))
                if path.name not in last_good:
                    continue
                batch = last_good[path.name]
            if (holder := batches.setdefault(batch.worker, batch)) is not batch:
                self.problems.append(f"{path}: worker {batch.worker!r} is in {holder.origin} already")
        return batches


def settle(ledger: Ledger, progress: Progress) -> None:
    """Note that the registry has this batch's end."""
    ledger.save_progress(replace(progress, reported=True) if progress.final else replace(progress, withdrawn=True))


@contextmanager
def open_ledger(folder: Path, service: Service) -> Iterator[Ledger]:
    """The ledger, for this process alone, since two would take results from each other.

    A Retry-After is kept there too, so that it holds from one run of cron to the next.
    """
    pause = folder / "paused-until"
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((folder / "lock").open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove_drafts(folder)
        except BlockingIOError:
            raise WorkerwatchError(f"another bridge is using {folder}") from None
        except OSError as error:
            raise WorkerwatchError(f"cannot use {folder}: {error.strerror}; choose another with --state-dir") from error
        with suppress(OSError, ValueError):
            service.paused_until = float(pause.read_text())
        try:
            yield Ledger(folder)
        finally:
            if service.paused_until:
                with suppress(OSError):
                    write_atomically(pause, str(service.paused_until).encode())
