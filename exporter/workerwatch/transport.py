"""HTTP to the registry on the standard library, with a new connection for each request."""

import base64
import http.client
import io
import os
import socket
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from workerwatch.errors import Refused, Unavailable, WorkerwatchError
from workerwatch.files import read_text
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
            pair = f"{key}:{secret or _secret()}"
            self._headers["Authorization"] = "Basic " + base64.b64encode(os.fsencode(pair)).decode()
        # Built by hand: the stock opener follows redirects, which would turn a report into a GET and carry
        # the credential elsewhere.
        self._opener = urllib.request.OpenerDirector()
        if self.url != DEFAULT_URL:
            self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(_Handler(_tls(ca_file) if self.url.startswith("https:") else None))
        self._opener.add_handler(urllib.request.UnknownHandler())

    @property
    def proxy(self) -> str | None:
        """The host and port of the proxy that requests go through, without its credentials."""
        parts = urllib.parse.urlsplit(self.url)
        if self.url == DEFAULT_URL or urllib.request.proxy_bypass(parts.netloc):
            return None
        proxy = urllib.request.getproxies().get(parts.scheme)
        return proxy and proxy.rpartition("@")[2].rpartition("://")[2].rstrip("/")

    def request(self, method: str, path: str, query: Query | None = None, body: bytes | None = None) -> bytes:
        """Return the body of a 2xx answer, or raise Refused or Unavailable."""
        with self._open(method, path, query, body, time.monotonic() + self.timeout) as response:
            return _read(response)

    def lines(self, path: str, query: Query) -> Iterator[bytes]:
        """Yield the whole lines of a streamed answer until the registry closes it."""
        with self._open("GET", path, query, None, None) as response:
            while (line := response.readline(MAX_ANSWER_BYTES)).endswith(b"\n"):
                yield line

    @contextmanager
    def _open(
        self, method: str, path: str, query: Query | None, body: bytes | None, deadline: float | None
    ) -> Iterator[http.client.HTTPResponse]:
        request = _Request(self.url + path + _encoded(query), body, self._headers, method=method)
        request.deadline = deadline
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


class _Request(urllib.request.Request):
    deadline: float | None = None


class _Handler(urllib.request.AbstractHTTPHandler):
    """Holds a whole answer to the request's deadline. A socket's own timeout starts again with every byte."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        super().__init__()
        self._tls = tls

    def http_open(self, request: _Request) -> http.client.HTTPResponse:
        def respond(sock: socket.socket, *arguments: Any, **options: Any) -> http.client.HTTPResponse:
            response = http.client.HTTPResponse(sock, *arguments, **options)
            if request.deadline is not None:
                response.fp = io.BufferedReader(_Hurried(response.fp, sock, request.deadline))
            return response

        def connect(host: str, **options: Any) -> http.client.HTTPConnection:
            connection: Any
            if request.type == "https":
                connection = http.client.HTTPSConnection(host, context=self._tls, **options)
            else:
                connection = http.client.HTTPConnection(host, **options)
            connection.response_class = respond
            return connection  # type: ignore[no-any-return]  # Any, since response_class is typed as a class

        return self.do_open(connect, request)

    https_open = http_open
    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_


class _Hurried(io.RawIOBase):
    def __init__(self, stream: io.BufferedReader, sock: socket.socket, deadline: float) -> None:
        self._stream, self._socket, self._deadline = stream, sock, deadline

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(left)
        return self._stream.raw.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()


def _read(response: http.client.HTTPResponse) -> bytes:
    body = bytearray()
    while chunk := response.read1(2**16):
        body += chunk
        if len(body) > MAX_ANSWER_BYTES:
            raise TimeoutError("the answer does not end")
    return bytes(body)


def _secret() -> str:
    if not (path := os.environ.get("WORKERWATCH_SECRET_FILE")):
        return os.environ.get("WORKERWATCH_SECRET", "")
    secret = read_text(Path(path)).strip()
    if not secret or "\n" in secret:
        raise WorkerwatchError(
            f"{path} must hold the secret and nothing else, but {'has several lines' if secret else 'is empty'}"
        )
    return secret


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
