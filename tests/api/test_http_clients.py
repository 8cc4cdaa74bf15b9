"""Real HTTP clients, and a proxy's path prefix."""

import json
import subprocess
from pathlib import Path
from urllib.parse import urljoin

import pytest

from outboxd_api.http.path_prefix import parse_prefix
from tests.support.site import MESSAGE, new_key

CLIENTS = Path(__file__).parent / "clients"
TEXT = "Grüße " * 300_000


@pytest.fixture(scope="module")
def site(open_site):
    site = open_site()
    (site.folder / "body.json").write_text(json.dumps(MESSAGE | {"text": TEXT}))
    return site


def statuses(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.split()


@pytest.mark.parametrize(
    ("program", "source", "posts"),
    [
        pytest.param("java", "Post.java", 4, marks=pytest.mark.needs("javac")),
        pytest.param("node", "post.mjs", 3, marks=pytest.mark.needs("node")),
    ],
)
def test_a_languages_own_client_posts_in_each_of_its_ways(site, program, source, posts):
    whole = f"contents WHERE CAST(document AS text) LIKE '%{TEXT[:6]}%' AND length(document) > {len(TEXT)}"
    before = site.count(whole)
    found = statuses(program, CLIENTS / source, f"{site.api.url}/v1/messages", site.key, site.folder / "body.json")
    assert (found, site.count(whole) - before) == (["201"] * posts, posts)


@pytest.mark.needs("curl")
@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
@pytest.mark.parametrize("header", ["Expect:", "Expect: 100-continue", "Transfer-Encoding: chunked"])
def test_curl_gets_its_receipt_or_its_refusal(site, version, header):
    def post(key):
        headers = [f"-HAuthorization: Bearer {key}", f"-HIdempotency-Key: {new_key()}", f"-H{header}"]
        options = ["-q", "-s", "--noproxy", "*", "-o/dev/null", "-w%{http_code}", "--expect100-timeout", "100"]
        body = ["--data-binary", f"@{site.folder}/body.json"]
        return statuses("curl", *options, version, *headers, *body, f"{site.api.url}/v1/messages")

    assert post(site.key) + post("obx_wrong") == ["201", "401"]


def test_a_client_that_reads_only_after_sending_everything_gets_its_refusal(site):
    assert site.post(b" " * 8_000_000, bearer="obx_wrong").status_code == 401


@pytest.mark.parametrize("told_by", ["flag", "header"])
def test_under_a_prefix_it_answers_with_or_without_it_and_links_with_it(site, told_by):
    api = site.start_server("api", "--root-path", "mail/") if told_by == "flag" else site.api
    headers = {"X-Forwarded-Prefix": "/mail"} if told_by == "header" else {}
    for url in (api.url, f"{api.url}/mail"):
        response = site.post(url=url, headers=headers)
        assert response.headers["Location"] == f"/mail/v1/messages/{response.json()['id']}"
        assert site.get(response.headers["Location"], url=api.url, headers=headers).status_code == 200
        script = site.get("/static/outboxd.js", url=url, headers=headers | {"Origin": "https://shop.example.com"})
        assert (script.status_code, script.headers["Access-Control-Allow-Origin"]) == (200, "*")


def test_the_openapi_document_is_right_under_a_prefix_that_it_was_not_told_of(site):
    [server] = site.get("/openapi.json").json()["servers"]
    assert urljoin("https://example.com/mail/openapi.json", server["url"]) == "https://example.com/mail/"


@pytest.mark.parametrize("text", ["https://example.com/mail", "/a//b", "/a b", "/..", '/"><b>', "/a\\b"])
def test_a_prefix_is_only_ever_a_plain_path(text):
    assert parse_prefix(text) is None
