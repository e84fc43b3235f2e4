"""A worker as the cells of one row."""

from rich.text import Text

from workerwatch.cli.output import ABSENT, percent, printable
from workerwatch.cli.top.marks import QUIET, USE, bar, level, state_mark
from workerwatch.durations import format_duration
from workerwatch.wire import Gpu, WorkerInfo, WorkerPage

# By the name of the order that the column shows, where it has one.
HEADINGS = {
    "worker": "WORKER",
    "state": "STATE",
    "task": "TASK",
    "owner": "OWNER",
    "queues": "QUEUES",
    "last_seen": "SEEN",
    "cpu": "CPU",
    "memory": "MEMORY",
    "gpu": "GPUS",
}
_MOST_COLUMNS = 16


def rows(page: WorkerPage, idle_below: float, bar_width: int, *, symbols: bool) -> list[dict[str, Text]]:
    """Each worker's cells, by the keys of HEADINGS."""
    several_users = len({(worker.tenant, worker.user) for worker in page.workers}) > 1
    found = []
    for worker in page.workers:
        task, name = worker.task, Text(printable(worker.worker))
        if several_users and (whose := "/".join(filter(None, (worker.tenant, worker.user)))):
            name.append(f" ({printable(whose)})", QUIET)
        doing = Text(
            "idle" if worker.state == "alive" else worker.phase if worker.state == "pending" and worker.phase else "",
            QUIET,
        )
        cells = {
            "worker": name,
            "state": _state(worker, symbols),
            "task": Text(printable(task.name or task.id)) if task else doing,
            "owner": Text(printable(task.owner if task else worker.request.owner if worker.request else "")),
            "queues": Text(printable(",".join(worker.queues)), QUIET),
            "last_seen": Text(ABSENT if worker.last_seen is None else format_duration(page.time - worker.last_seen)),
            "cpu": bar(worker.cpu.utilization if worker.cpu else None, bar_width),
            "memory": bar(_memory(worker), bar_width),
            "gpu": _gpus(worker.gpus, idle_below if worker.busy else 0.0, symbols),
        }
        found.append(cells)
    return found


def _state(worker: WorkerInfo, symbols: bool) -> Text:
    text = Text.assemble(state_mark(worker.state, worker.state, symbols=symbols))
    if worker.ended:
        text.append(f" {worker.ended.reason}", "red" if worker.ended.reason == "failed" else QUIET)
    if worker.overdue:
        text.append(" overdue", "red")
    for word, applies in (("duplicate", worker.duplicate), ("source failing", worker.source_failing)):
        if applies:
            text.append(f" {word}", "yellow")
    return text


def _memory(worker: WorkerInfo) -> float | None:
    if (memory := worker.memory) is None or (used := memory.used_bytes) is None:
        return None
    total = memory.total_bytes or (None if memory.available_bytes is None else used + memory.available_bytes)
    return used / total if total else None


def _gpus(gpus: tuple[Gpu, ...], idle_below: float, symbols: bool) -> Text:
    if not symbols:
        return Text(" ".join("failed" if gpu.error else percent(gpu.utilization) for gpu in gpus) or ABSENT)
    uses = [gpu.utilization for gpu in gpus if gpu.utilization is not None]
    text = Text.assemble(bar(sum(uses) / len(uses) if uses else None, 0), " ")
    for gpu in gpus[:_MOST_COLUMNS]:
        if gpu.error:
            text.append("✖", "red")
        elif gpu.utilization is None:
            text.append("?", QUIET)
        else:
            text.append(level(gpu.utilization), "yellow" if gpu.utilization < idle_below else USE)
    return text.append("+" * (len(gpus) > _MOST_COLUMNS))
