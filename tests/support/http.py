"""Plain HTTP, for tests that must not go through our own client."""

import base64
import http.client
import json
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.processes import PATIENCE


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)


def request(method, url, body=None, headers=None, login=None):
    """`body` is bytes as they are, or a value to send as JSON. `login` is (key, secret)."""
    parts, headers = urlsplit(url), dict(headers or {})
    if login:
        headers["Authorization"] = "Basic " + base64.b64encode(":".join(login).encode()).decode()
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body).encode()
    connection = http.client.HTTPConnection(parts.netloc, timeout=PATIENCE)
    try:
        connection.request(method, url.partition(parts.netloc)[2] or "/", body, headers)
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())
    finally:
        connection.close()


def answers_ok(url):
    try:
        return request("GET", url).status == 200
    except (OSError, http.client.HTTPException):
        return False
