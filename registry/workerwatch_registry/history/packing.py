"""A sample as bytes: a header, then each column that is present as 32-bit floats. Part of the store's format.

Beside it goes a mark (second, busy, columns), which answers "who reported when" without the values.
"""

import struct
from collections.abc import Iterator, Sequence
from math import nan
from operator import attrgetter

from workerwatch.wire import Report
from workerwatch_registry.model.updates import Sample
from workerwatch_registry.store.protocol import Append

WINDOW = 600

# In order of their bits. New columns go on the end.
METRICS = (
    "cpu_utilization_ratio",
    "cpu_temperature_celsius",
    "memory_used_bytes",
    "memory_available_bytes",
    "network_receive_bytes_per_second",
    "network_transmit_bytes_per_second",
    "disk_read_bytes_per_second",
    "disk_write_bytes_per_second",
    "disk_home_free_ratio",
    "disk_temp_free_ratio",
    "gpu_utilization_ratio",
    "gpu_memory_used_bytes",
    "gpu_memory_free_bytes",
    "gpu_temperature_celsius",
    "gpu_power_watts",
    "gpu_fraction_ratio",
)
_FIRST_GPU = METRICS.index("gpu_utilization_ratio")

# Milliseconds into the window, the columns present, and how many CPUs, sensors and GPUs.
_HEADER = struct.Struct("<IIHHH")
MARK = struct.Struct("<HI")
_gpu_values = attrgetter(
    "utilization", "memory_used_bytes", "memory_free_bytes", "temperature_celsius", "power_watts", "fraction"
)
_MOST_DEVICES = 2**16 - 1

Column = Sequence[float | None]


def pack(series: str, sample: Sample) -> Append:
    """The sample as the store takes it."""
    index, offset = divmod(round(sample.timestamp * 1000), WINDOW * 1000)
    present, counts = 0, (0, 0, 0)
    values: list[float | None] = []
    if (report := sample.readings) is not None:
        cpus, sensors, scalars, gpus = _columns(report)
        counts = (len(cpus), len(sensors), len(report.gpus))
        for bit, column in ((1, cpus), (2, sensors)):
            if column:
                present |= bit
                values += column
        bit = 4
        for value in scalars:
            if value is not None:
                present |= bit
                values.append(value)
            bit <<= 1
        for column in gpus:
            if column[0] is not None or column.count(None) < len(column):
                present |= bit
                values += column
            bit <<= 1
    try:
        data = struct.pack(f"<{len(values)}f", *values)
    except struct.error:  # some device was not read; NaN keeps its position
        data = struct.pack(f"<{len(values)}f", *[nan if value is None else value for value in values])
    mark = MARK.pack(offset // 1000 * 2 + sample.busy, present)
    return Append(index * WINDOW, series, mark, _HEADER.pack(offset, present, *counts) + data)


def _columns(report: Report) -> tuple[Column, Column, Column, list[Column]]:
    cpus: Column = ()
    sensors: Column = ()
    if (cpu := report.cpu) is not None:
        cpus = cpu.utilizations[:_MOST_DEVICES] or (() if cpu.utilization is None else (cpu.utilization,))
        hottest = cpu.temperature_celsius
        sensors = cpu.temperatures_celsius[:_MOST_DEVICES] or (() if hottest is None else (hottest,))
    memory, network, io = report.memory, report.network, report.disk_io
    home = temp = None
    for disk in report.disks:
        if "home" in disk.roles:
            home = disk.free_ratio
        if "temp" in disk.roles:
            temp = disk.free_ratio
    scalars = (
        *((memory.used_bytes, memory.available_bytes) if memory else (None, None)),
        *((network.receive_bytes_per_second, network.transmit_bytes_per_second) if network else (None, None)),
        *((io.read_bytes_per_second, io.write_bytes_per_second) if io else (None, None)),
        home,
        temp,
    )
    gpus: list[Column] = list(zip(*map(_gpu_values, report.gpus), strict=True))
    if gpus and None in gpus[2]:
        gpus[2] = [
            free if free is not None or used is None or not gpu.memory_total_bytes else gpu.memory_total_bytes - used
            for gpu, used, free in zip(report.gpus, gpus[1], gpus[2], strict=True)
        ]
    return cpus, sensors, scalars, gpus


def unpack(chunk: bytes, wanted: int) -> Iterator[tuple[int, list[tuple[int, tuple[float, ...]]]]]:
    """Each sample's milliseconds into its window, and the (column, values) of it whose bits are `wanted`."""
    layouts: dict[tuple[int, ...], tuple[int, list[tuple[int, struct.Struct, int]]]] = {}
    at = 0
    while at < len(chunk):
        header = _HEADER.unpack_from(chunk, at)
        if (layout := layouts.get(header[1:])) is None:
            layout = layouts[header[1:]] = _layout(wanted, *header[1:])
        size, readers = layout
        yield (
            header[0],
            [(column, reader.unpack_from(chunk, at + start)) for column, reader, start in readers],
        )
        at += size


def _layout(
    wanted: int, present: int, cpus: int, sensors: int, gpus: int
) -> tuple[int, list[tuple[int, struct.Struct, int]]]:
    size, readers = _HEADER.size, []
    for column in range(present.bit_length()):
        if present >> column & 1:
            count = (cpus, sensors)[column] if column < 2 else 1 if column < _FIRST_GPU else gpus
            if wanted >> column & 1:
                readers.append((column, struct.Struct(f"<{count}f"), size))
            size += 4 * count
    return size, readers


def significant(value: float) -> float:
    """Six significant digits, which is what a 32-bit float gives back as it was sent."""
    return float(f"{value:.6g}")
