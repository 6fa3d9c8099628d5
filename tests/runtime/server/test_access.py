import pytest

from dgdeploy.runtime.server.access import Access
from tests.runtime.server.serving import png, serving


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        *[({"Host": host}, 200) for host in ("localhost", "LOCALHOST:8000", "127.0.0.2:1", "[::1]:8000", "[::1]")],
        *[({"Host": host}, 403) for host in ("site.test", "localhost.site.test", "127.0.0.1.site.test:80", "")],
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        *[({"Host": "localhost:1", "Origin": one}, 403) for one in ("http://site.test", "http://localhost:2", "null")],
    ],
)
def test_with_no_token_only_requests_for_this_machine_are_answered(server, headers, status):
    assert server.classify(png("red"), headers=headers).status_code == status
    assert server.http.get("/", headers=headers).status_code == status


def test_a_token_guards_all_but_the_page_and_the_health_checks(colours):
    with serving(colours, Access("secret")) as server:
        for given in (b"", b"secret", b"Bearer", b"Bearer secre", b"Bearer secrets", b"Basic secret", b"Bearer \xe9"):
            response = server.classify(png("red"), headers={"Authorization": given})
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
        guarded = ("/v2", "/v1/model", "/metrics", "/v2/models/colours", "/v2/models/colours/ready", "/unknown")
        assert {server.http.get(path).status_code for path in guarded} == {401}
        assert {server.http.get(path).status_code for path in ("/", "/v2/health/live", "/v2/health/ready")} == {200}
        assert not server.batches
        assert server.classify(png("red"), headers={"Authorization": "bearer secret", "Host": "a.test"}).is_success


def test_the_waiver_answers_any_name(colours):
    with serving(colours, Access(waived=True)) as server:
        assert server.classify(png("red"), headers={"Host": "proxy.test"}).is_success


def test_a_token_or_the_waiver_allows_another_address(monkeypatch):
    monkeypatch.delenv("DGDEPLOY_TOKEN", raising=False)
    assert Access.for_host("0.0.0.0", waived=True) == Access(waived=True)
    monkeypatch.setenv("DGDEPLOY_TOKEN", "secret\n")
    assert Access.for_host("0.0.0.0", waived=False) == Access("secret")
