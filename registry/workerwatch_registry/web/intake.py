"""From a body to messages. A bad reading costs that reading, and a bad message costs that message."""

import math
import re
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from workerwatch.errors import Refused
from workerwatch.wire import READING_FIELDS, Observation, Problem, Report
from workerwatch_registry.settings import Settings
from workerwatch_registry.web.bodies import check_depth, loose_json

M = TypeVar("M", bound=Struct)

# Each drop costs one more conversion, so past this many the readings go all together.
MOST_DROPS = 64
_DROPPABLE = re.compile(rf"(report\.)?({'|'.join(READING_FIELDS)}|timestamp|deadline|task\.progress)\b")
_STEP = re.compile(r"(\w+)|\[(\d+)\]")
_split_array = msgspec.json.Decoder(list[Raw]).decode
_task_texts = attrgetter("id", "name", "project", "owner", "queue")


class Intake(Generic[M]):
    """Decodes one type of message: at msgspec's speed when all is well, and patiently when it is not."""

    def __init__(self, kind: type[M], settings: Settings) -> None:
        self._kind = kind
        self._decode = msgspec.json.Decoder(kind).decode
        self._settings = settings

    def split(self, body: bytes) -> list[Any] | None:
        """The items of an array, each for `read`, or None if the body is not an array."""
        if not body.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"["):
            return None
        try:
            items: list[Any] = _split_array(body)
        except (msgspec.DecodeError, RecursionError):
            items = loose_json(body, self._settings.max_depth)
        if len(items) > (limit := self._settings.max_batch):
            raise Refused(f"the array has {len(items)} items, and --max-batch is {limit}", 413)
        return items

    def read(self, item: Any, dropped: list[Problem], most_bytes: int) -> M:
        """One message, from its JSON or from what `split` made of that. Lost readings go to `dropped`."""
        message = None
        if isinstance(item, (bytes, Raw)):
            text = bytes(item)
            _check_size(len(text), most_bytes)
            check_depth(text, self._settings.max_depth)
            try:
                message = self._decode(text)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                item = loose_json(text, self._settings.max_depth)
        if message is None:
            message = self._salvage(item, dropped)
            try:
                text = msgspec.json.encode(message)
            except UnicodeError:
                raise Refused(f"{_broken_text(item)}: holds half of a surrogate pair, which is not text") from None
            _check_size(len(text), most_bytes)
        check_message(message, self._settings, dropped)
        return message

    def _salvage(self, item: Any, dropped: list[Problem]) -> M:
        drops = 0
        while True:
            try:
                return msgspec.convert(_without_nulls(item), self._kind)
            except UnicodeError:
                raise Refused(f"{_broken_text(item)}: holds half of a surrogate pair, which is not text") from None
            except msgspec.ValidationError as error:
                cause, field = explain(error)
            if not (droppable := _DROPPABLE.match(field)):
                raise Refused(f"{field or 'the body'}: {cause}", 400, field)
            drops += 1
            field = _drop(item, field if drops < MOST_DROPS else droppable.group())
            dropped.append(Problem(f"{field}: {cause}", field))


def explain(error: msgspec.ValidationError) -> tuple[str, str]:
    """The cause of a validation error, and the path of its field."""
    cause, _, where = str(error).rpartition(" - at `") if " - at `" in str(error) else (str(error), "", "")
    field = where.rpartition("$")[2].strip("`.")
    if missing := re.match(r"Object missing required field `(\w+)`", cause):
        return "is required", f"{field}.{missing[1]}".lstrip(".")
    return cause[0].lower() + cause[1:200].replace("`", ""), field


def _without_nulls(value: Any) -> Any:
    """Removes null fields in place: to a program that writes every field, null is how to leave one out."""
    if isinstance(value, dict):
        for name in [name for name, inner in value.items() if inner is None]:
            del value[name]
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(inner, (dict, list)):
            _without_nulls(inner)
    return value


def _drop(item: Any, field: str) -> str:
    """Remove the smallest part that holds the fault, and return its path."""
    steps = [name or int(index) for name, index in _STEP.findall(field)]
    holders = [item]
    for step in steps[:-1]:
        holders.append(holders[-1][step])
    holder, step = holders.pop(), steps.pop()
    if isinstance(holder, dict) and step not in holder:  # a required field, without which its object goes
        holder, step, field = holders.pop(), steps.pop(), field.rpartition(".")[0]
    if isinstance(step, int) and steps[-1] == "gpus":
        holder[step] = {}  # the others keep their positions
    elif isinstance(step, int) and steps[-1] in ("utilizations", "temperatures_celsius"):
        holder[step] = None
    else:
        del holder[step]
    return field


def _texts(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield path, name
            yield from _texts(inner, f"{path}.{name}".lstrip("."))
    elif isinstance(value, (list, tuple)):
        for index, inner in enumerate(value):
            yield from _texts(inner, f"{path}[{index}]")


def _broken_text(item: Any) -> str:
    broken = (path for path, text in _texts(item) if re.search("[\ud800-\udfff]", text))
    return next(broken, "") or "the body"


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refused(f"the message has {size} bytes, and --max-report-bytes is {limit}", 413)


def check_message(message: Struct, settings: Settings, dropped: list[Problem]) -> None:
    """Refuse a typed message that is past a limit, and drop the readings that contradict each other."""
    report = message.report if isinstance(message, Observation) else message
    if isinstance(report, Report):
        _check_counts(report, settings)
        _drop_impossible(report, dropped)
    if report is message and isinstance(report, Report) and _longest_text(report) <= settings.max_text:
        return
    plain = msgspec.to_builtins(message)
    if isinstance(message, Observation):
        if message.report is not None and message.report.worker != message.worker:
            raise Refused("report.worker: must be the same as worker", 400, "report.worker")
        if max(len(message.notes), len(message.task_counts or ())) > settings.max_tags:
            raise Refused(f"notes or task_counts: more than --max-tags, {settings.max_tags}", 413, "notes")
        plain["notes"] = list(message.notes)  # their values are bounded by the message's size alone
    for path, text in _texts(plain):
        if len(text) > settings.max_text:
            raise Refused(f"{path}: {len(text)} characters, and --max-text is {settings.max_text}", 413, path)


def _longest_text(report: Report) -> float:
    """A quick answer for an ordinary report; infinity sends any other the thorough way."""
    if report.ended or report.probe_errors:
        return math.inf
    texts = [report.worker, report.host, report.kind, report.session or "", *report.tags, *report.queues]
    texts += report.system_tags
    if report.task is not None:
        texts += _task_texts(report.task)
    for disk in report.disks:
        texts += (disk.mount, disk.share)
    for gpu in report.gpus:
        texts += (gpu.uuid, gpu.model, gpu.driver, gpu.error, *gpu.throttle_reasons)
    return max(map(len, texts))


def _check_counts(report: Report, settings: Settings) -> None:
    if len(report.gpus) > settings.max_gpus:
        raise Refused(f"gpus: {len(report.gpus)} of them, and --max-gpus is {settings.max_gpus}", 413, "gpus")
    for name in ("tags", "system_tags", "queues", "disks", "probe_errors"):
        if (count := len(getattr(report, name))) > settings.max_tags:
            raise Refused(f"{name}: {count} of them, and --max-tags is {settings.max_tags}", 413, name)


def _drop_impossible(report: Report, dropped: list[Problem]) -> None:
    def drop(field: str, cause: str) -> None:
        dropped.append(Problem(f"{field}: {cause}", field))

    if (memory := report.memory) and memory.total_bytes and (memory.used_bytes or 0) > memory.total_bytes:
        memory.used_bytes = None
        drop("memory.used_bytes", "more than total_bytes")
    for position, gpu in enumerate(report.gpus):
        if gpu.memory_total_bytes and (gpu.memory_used_bytes or 0) > gpu.memory_total_bytes:
            gpu.memory_used_bytes = None
            drop(f"gpus[{position}].memory_used_bytes", "more than memory_total_bytes")
    if len(report.disks) > 1 and len(by_mount := {d.mount: d for d in report.disks}) < len(report.disks):
        report.disks = tuple(by_mount.values())
        drop("disks", "a mount is there twice")
