"""How an alert is declared, and the pieces of PromQL and of templates that alerts share."""

from dataclasses import dataclass
from typing import Literal

WORKER = "tenant, user, worker"
TASK = "task, task_name, project, owner"
# One scrape of one replica. Joins within it never meet two replicas' differing accounts of a worker.
SCRAPE = "job, instance, shard"

TRUSTED = "workerwatch_store_up == 1"


@dataclass(frozen=True, kw_only=True)
class Alert:
    """`when` may give a series for each replica; `by` lists the labels that are kept, and so the alert's identity.

    `now` says what the value is, which must not be negative. `needs` names what the condition is read from,
    where that can go missing by itself: the alert is then held, not resolved.
    """

    name: str
    when: str
    by: str = ""
    wait: str = ""
    severity: Literal["critical", "warning", "info"] = "warning"
    audience: Literal["operator", "owner"] = "operator"
    needs: Literal["store", "readings", "directory", "nothing"] = "store"
    summary: str
    now: str = ""
    advice: str
    dashboard: str = "worker"

    @property
    def full_name(self) -> str:
        return f"Workerwatch{self.name}"


def trusted(condition: str) -> str:
    """The condition as told by replicas that follow the store. The others show only what they last knew."""
    return f"{condition}\nand on ({SCRAPE}) {TRUSTED}"


def grouped(expression: str) -> str:
    """The expression in brackets, indented."""
    return "(\n  " + expression.replace("\n", "\n  ") + "\n)"


def with_task(condition: str) -> str:
    """The condition with the labels of the worker's task, if it has one."""
    key = f"{SCRAPE}, {WORKER}"
    # topk, because for five minutes after Prometheus restarts it still holds the tasks from before.
    return (
        f"{grouped(condition)}\n* on ({key}) group_left ({TASK})\n"
        f"  topk by ({key}) (1,\n    workerwatch_worker_task_info or on ({key}) workerwatch_worker_info)"
    )


def not_anew(name: str, labels: str, excuse: str) -> str:
    """A clause that keeps an alert from starting while `excuse` holds, and leaves one that fires alone."""
    firing = f'ALERTS{{alertname="Workerwatch{name}", alertstate="firing"}}'
    return f"\nunless on ({labels}) " + grouped(f"{excuse}\nunless on ({labels}) {firing}")


def look_up(metric: str, labels: str, text: str) -> str:
    """A template that shows `text` if the metric has a series with the alert's labels; `.` is that series' labels."""
    names = labels.split(", ")
    selector = metric + "{" + ",".join(f"{name}=%q" for name in names) + "}"
    values = " ".join(f"$labels.{name}" for name in names)
    found = '{{ with printf "' + selector + '" ' + values + " | query }}{{ with (first .).Labels }}"
    return found + text + "{{ end }}{{ end }}"


def _owner(labels: str) -> str:
    return "{{ with " + labels + ".owner }} (owner {{ . }}){{ end }}"


OWNED = "{{ $labels.worker }}" + _owner("$labels")
# A machine's trouble outlasts its tasks, so the owner of the moment is looked up and is no part of its identity.
NAMED = "{{ $labels.worker }}" + look_up("workerwatch_worker_task_info", WORKER, _owner(""))
