"""Plays a recorded scenario: steps that each hold a call and what the real server answered.

`{{run}}` is a fresh word, `{{queue:x}}` the id of something in `given`, and `{{T0_s+N}}` a time. The other
placeholders accept a kind of value. A reply may hold more keys than were recorded. Steps marked `quirk` are
the real server's faults, and are not played.
"""

import json
import re
import time
import uuid
from datetime import datetime
from pathlib import Path

import jwt
import pytest

from tests.clearml.calls import Api, last_hour
from tests.support.http import request

FILES = sorted(Path(__file__).with_name("scenarios").glob("*.json"))
_IN_ANY_ORDER = {
    "workers": lambda worker: worker.get("id") or worker["worker"],
    "categories": lambda category: category["name"],
    "resource_series": lambda series: series["name"],
    "metric_keys": str,
}


def _fit_for_the_sdk(token):
    version = jwt.decode(token, options={"verify_signature": False})["api_version"]
    return [int(part) for part in version.split(".")] >= [2, 23]


_KINDS = {
    "string": lambda value: isinstance(value, str) and value,
    "number": lambda value: type(value) in (int, float),
    "datetime": lambda value: datetime.fromisoformat(value).tzinfo,
    "jwt": _fit_for_the_sdk,
    "any": lambda _: True,
}


def play(file, url, login, provide):
    """`provide` makes the `given` block exist, each of its entries now having an `id`."""
    # A step that must follow another within two seconds can miss that on a busy machine.
    for attempts_left in reversed(range(4 if '"wait"' in file.read_text() else 1)):
        try:
            return _play(_load(file), Api(url, login), login, provide)
        except AssertionError:
            if not attempts_left:
                raise
    return None


def _load(file):
    run, start = uuid.uuid4(), last_hour()
    text = file.read_text().replace("{{run}}", f"r{run.hex[:10]}")
    text = re.sub(r"\{\{((?:queue|task|project):\w+)\}\}", lambda name: uuid.uuid5(run, name[1]).hex, text)
    text = re.sub(r'"\{\{T0_(m?)s([+-]\d+)\}\}"', lambda t: str(start * (1000 if t[1] else 1) + int(t[2])), text)
    scenario = json.loads(text)
    for kind, entries in scenario.get("given", {}).items():
        for name, entry in entries.items():
            entry["id"] = uuid.uuid5(run, f"{kind[:-1]}:{name}").hex
    return scenario


def _play(scenario, api, login, provide):
    if "given" in scenario:
        provide(scenario["given"])
    ways_in = {
        "bearer": {"headers": {"Authorization": f"Bearer {api.token}"}},
        "bad_token": {"headers": {"Authorization": "Bearer not-a-token"}},
        "basic": {"login": login},
        "bad_secret": {"login": (login[0], "wrong")},
        "none": {},
    }
    for number, step in enumerate(scenario["steps"], 1):
        if "quirk" not in step:
            time.sleep(step.get("wait", 0))
            url = "/".join([api.url, *([f"v{step['version']}"] if "version" in step else []), step["endpoint"]])
            body = step["raw_body"].encode() if "raw_body" in step else step["request"]
            answer = request(step.get("method", "POST"), url, body, **ways_in[step.get("auth", "bearer")])
            assert answer.status == step["status"], f"step {number}: {answer.text}"
            _check(answer.json(), step["response"], f"step {number}: reply")


def _check(got, recorded, path):
    if isinstance(recorded, dict):
        for name, inner in recorded.items():
            if inner == "{{absent}}":
                assert name not in got, f"{path}.{name}"
                continue
            assert name in got, f"{path}.{name}"
            order = _IN_ANY_ORDER.get(name)
            pair = [sorted(one, key=order) if order else one for one in (got[name], inner)]
            _check(*pair, f"{path}.{name}")
    elif isinstance(recorded, list):
        assert len(got) == len(recorded), f"{path}: {got}"
        for index, pair in enumerate(zip(got, recorded, strict=True)):
            _check(*pair, f"{path}[{index}]")
    elif isinstance(recorded, str) and (placeholder := re.fullmatch(r"\{\{(\w+):?(.*)\}\}", recorded)):
        kind, prefix = placeholder.groups()
        assert got.startswith(prefix) if kind == "prefix" else _KINDS[kind](got), f"{path}: {got!r}"
    else:
        assert got == (pytest.approx(recorded) if isinstance(recorded, float) else recorded), f"{path}: {got!r}"
