"""HTTP to the registry on the standard library, with a new connection for each request."""

import base64
import http.client
import os
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import msgspec

from workerwatch.errors import Refused, Unavailable, WorkerwatchError
from workerwatch.wire import Problem

DEFAULT_URL = "http://127.0.0.1:10480"
MAX_ANSWER_BYTES = 256 * 2**20

Query = Mapping[str, object]


class Transport:
    """Whatever is not given comes from the `WORKERWATCH_*` variable of the same name."""

    def __init__(
        self, url: str | None, key: str | None, secret: str | None, timeout: float, ca_file: str | None
    ) -> None:
        self.url = _checked(url or os.environ.get("WORKERWATCH_URL") or DEFAULT_URL)
        self.timeout = timeout
        self._headers = {"Content-Type": "application/json", "User-Agent": "workerwatch"}
        if key := key or os.environ.get("WORKERWATCH_KEY"):
            pair = f"{key}:{secret or os.environ.get('WORKERWATCH_SECRET', '')}"
            self._headers["Authorization"] = "Basic " + base64.b64encode(os.fsencode(pair)).decode()
        # Built by hand: the stock opener follows redirects, which would turn a report into a GET and carry
        # the credential elsewhere.
        self._opener = urllib.request.OpenerDirector()
        if self.url != DEFAULT_URL:
            self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.UnknownHandler())
        if self.url.startswith("https:"):
            self._opener.add_handler(urllib.request.HTTPSHandler(context=_tls(ca_file)))

    def request(self, method: str, path: str, query: Query | None = None, body: bytes | None = None) -> bytes:
        """Return the body of a 2xx answer, or raise Refused or Unavailable."""
        deadline = time.monotonic() + self.timeout
        with self._open(method, path, query, body) as response:
            return _read(response, deadline)

    def lines(self, path: str, query: Query) -> Iterator[bytes]:
        """Yield the whole lines of a streamed answer until the registry closes it."""
        with self._open("GET", path, query, None) as response:
            while (line := response.readline(MAX_ANSWER_BYTES)).endswith(b"\n"):
                yield line

    @contextmanager
    def _open(
        self, method: str, path: str, query: Query | None, body: bytes | None
    ) -> Iterator[http.client.HTTPResponse]:
        request = urllib.request.Request(self.url + path + _encoded(query), body, self._headers, method=method)
        try:
            with self._opener.open(request, timeout=self.timeout) as response:
                if not 200 <= response.status < 300:
                    raise self._failure(response)
                yield response
        except (OSError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            text = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
            raise Unavailable(f"cannot reach the registry at {self.url}: {text}") from error

    def _failure(self, response: http.client.HTTPResponse) -> WorkerwatchError:
        try:
            problem = msgspec.json.decode(response.read1(65536), type=Problem)
        except (msgspec.DecodeError, UnicodeError):
            problem = Problem(f"{self.url} answered {response.status} {response.reason}")
        if response.status >= 500 or response.status == 408:
            wait = response.headers.get("Retry-After", "")
            return Unavailable(problem.error, float(wait) if wait.isdecimal() else None)
        return Refused(problem.error, response.status, problem.field)


def _read(response: http.client.HTTPResponse, deadline: float) -> bytes:
    body = bytearray()
    while chunk := response.read1(2**16):
        body += chunk
        if time.monotonic() > deadline or len(body) > MAX_ANSWER_BYTES:
            raise TimeoutError("the answer does not end")
    return bytes(body)


def _encoded(query: Query | None) -> str:
    given = {
        name: "true" if value is True else value
        for name, value in (query or {}).items()
        if value is not None and value is not False
    }
    text = urllib.parse.urlencode(given, doseq=True)
    return f"?{text}" if text else ""


def _checked(url: str) -> str:
    url = url.strip().rstrip("/")
    try:
        parts = urllib.parse.urlsplit(url if "://" in url else f"http://{url}")
        parts.port  # noqa: B018 - raises on a port that is not a number
    except ValueError as error:
        raise WorkerwatchError(f"the registry's URL cannot be read: {error}") from None
    if parts.username is not None:
        raise WorkerwatchError("put credentials in WORKERWATCH_KEY and WORKERWATCH_SECRET, not in the URL")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise WorkerwatchError(f"the registry's URL must look like {DEFAULT_URL}, not {url!r}")
    return parts.geturl()


def _tls(ca_file: str | None) -> ssl.SSLContext:
    ca_file = ca_file or os.environ.get("WORKERWATCH_CA_FILE") or os.environ.get("REQUESTS_CA_BUNDLE")
    certificate = os.environ.get("WORKERWATCH_CLIENT_CERT")
    try:
        context = ssl.create_default_context()
        if ca_file:
            context.load_verify_locations(ca_file)
        if certificate:
            context.load_cert_chain(certificate, os.environ.get("WORKERWATCH_CLIENT_KEY"))
    except OSError as error:
        files = " and ".join(filter(None, (ca_file, certificate)))
        raise WorkerwatchError(f"cannot load {files}: {error.strerror or error}") from error
    return context
