"""Routes, metrics, flags and the Python API only grow."""

import json
import re

import pytest

from tests.compatibility import surface


@pytest.mark.parametrize("name", surface.LISTS)
def test_nothing_released_is_gone(name):
    released = surface.released(name)
    assert released and released - surface.LISTS[name]() == set()


def test_the_openapi_document_only_grows():
    released, current = json.loads((surface.SNAPSHOTS / "openapi.json").read_text()), surface.openapi_document()
    assert surface.facts(released) - surface.facts(current) == set()
    # Nor may a caller be asked for more than before.
    sent = set(
        re.findall(
            r"schemas/(\w+)",
            json.dumps([op.get("requestBody") for p in released["paths"].values() for op in p.values()]),
        )
    )
    for name in (queue := list(sent)):
        before, now = released["components"]["schemas"][name], current["components"]["schemas"][name]
        assert set(now["required"]) <= set(before["required"]), name
        queue += set(re.findall(r"schemas/(\w+)", json.dumps(before))) - set(queue)
    assert "Gpu" in queue
