"""TLS, proxies, and pages on other origins."""

import pytest
import trustme

from tests.support.processes import cli
from tests.support.servers import Registry


def test_tls_with_client_certificates(start, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    for name, issuer in (("server", authority), ("client", authority), ("stranger", trustme.CA())):
        issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")
    registry = Registry(tmp_path, "--tls-cert", tmp_path / "server.pem", "--tls-client-ca", ca)
    registry.ready = lambda: "https://" in registry.output()
    url = start(registry).url.replace("http", "https")

    def works(certificate, trusted=ca):
        variables = {"WORKERWATCH_CLIENT_CERT": certificate and tmp_path / certificate, "WORKERWATCH_CA_FILE": trusted}
        return cli("workers", "--url", url, **variables).returncode == 0

    assert [works("client.pem"), works(""), works("stranger.pem"), works("client.pem", "")] == [
        True,
        False,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("options", "address"),
    [((), "127.0.0.1"), (("--trusted-proxy", "127.0.0.1", "--trusted-proxy", "192.0.2.0/24"), "198.51.100.7")],
)
def test_forwarded_for_counts_only_from_a_trusted_proxy(serve, options, address):
    registry = serve(*options)
    headers = {"X-Forwarded-For": "203.0.113.9, 198.51.100.7, 192.0.2.1"}
    registry.call("POST", "/api/v1/reports", {"worker": "w"}, headers=headers)
    assert registry.client.worker("w").address == address


def test_a_page_on_another_origin_can_neither_change_nor_read_an_open_registry(serve):
    registry = serve("--allow-host", "watch.example")
    foreign = [
        {"Origin": "https://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": f"rebound.example:{registry.port}"},
    ]
    for headers in foreign:
        for method, path in (("POST", "/api/v1/reports"), ("GET", "/metrics"), ("POST", "/workers.register")):
            answer = registry.call(method, path, {"worker": "w"}, headers=headers)
            assert answer.status == 403 and "Access-Control-Allow-Origin" not in answer.headers, (headers, path)
    assert registry.states() == {}
    for headers in ({"Origin": registry.url}, {"Host": "watch.example"}, {"Origin": "https://watch.example"}):
        assert registry.call("POST", "/api/v1/reports", {"worker": "w"}, headers=headers).status == 200
