"""Calling ClearML's API the way its clients do."""

import json
import time
from pathlib import Path

from tests.support.http import request


def capture(name):
    return json.loads((Path(__file__).with_name("captures") / f"{name}.json").read_text())


def last_hour():
    """A start for backdated samples, on which every interval that divides an hour has an edge."""
    return int(time.time()) // 3600 * 3600 - 3600


class Api:
    """Logs in with `login` if there is one, and then sends its token."""

    def __init__(self, url, login=None):
        self.url = url
        self.token = login and request("GET", f"{url}/auth.login", login=login).json()["data"]["token"]

    def send(self, endpoint, body=None, headers=None, method="GET"):
        bearer = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return request(method, f"{self.url}/{endpoint}", body, bearer | (headers or {}))

    def __call__(self, action, **body):
        answer = self.send(f"workers.{action}", body)
        assert answer.status == 200, answer.text
        return answer.json()["data"]

    def code(self, action, **body):
        return code_of(self.send(f"workers.{action}", body))

    def report(self, worker, at=None, **stats):
        return self("status_report", worker=worker, timestamp=int((at or time.time()) * 1000), machine_stats=stats)

    def listed(self, **filters):
        return {worker["id"]: worker for worker in self("get_all", **filters)["workers"]}

    def metrics(self, start, end, interval, *items, **more):
        """The `metrics` of each worker. An item is a key, or a whole item."""
        items = [{"key": item} if isinstance(item, str) else item for item in items]
        data = self("get_stats", from_date=start, to_date=end, interval=interval, items=items, **more)
        return {worker["worker"]: worker["metrics"] for worker in data["workers"]}

    def values(self, start, end, interval, item, **more):
        found = self.metrics(start, end, interval, item, **more)
        return {worker: metrics[0]["stats"][0]["values"] for worker, metrics in found.items()}


def code_of(answer):
    meta = answer.json()["meta"]
    assert meta["result_code"] == answer.status
    return answer.status, meta["result_subcode"]
