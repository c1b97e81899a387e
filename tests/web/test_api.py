import json
import socket
from base64 import b64encode
from pathlib import Path

import jsonschema
import pytest
from openapi_spec_validator import validate

from processor.web import openapi
from tests.web.site import BEARER, ODD_IDS, TOKEN, ask, follow, path_of

DOCUMENT = Path(__file__).parents[2] / "schemas/openapi.json"


def test_the_openapi_document_is_valid_and_current():
    assert DOCUMENT.read_bytes() == openapi.document(), "run: make schemas"
    validate(json.loads(DOCUMENT.read_bytes()))


@pytest.mark.parametrize(
    ("route", "parent_id", "parameters", "status"),
    [
        ("/v1/parents", "", {"state": "all"}, 200),
        ("/v1/parents", "", {"state": "ajar"}, 400),
        ("/v1/parents/{id}", "stuck", {}, 200),
        ("/v1/parents/{id}", "exact", {}, 200),
        ("/v1/parents/{id}", "nobody", {}, 404),
        ("/v1/parents/{id}/children", "many", {"status": "failed"}, 200),
        ("/v1/parents/{id}/children", "nobody", {"status": "missing"}, 404),
    ],
)
def test_each_worker_answers_as_the_document_says(site, route, parent_id, parameters, status):
    document = json.loads(DOCUMENT.read_bytes())
    schema = document["paths"][route]["get"]["responses"][str(status)]["content"]["application/json"]["schema"]
    for worker in site.workers:
        answer = ask(worker, route.format(id=parent_id), **parameters)
        assert answer[0] == status
        jsonschema.validate(answer[1], schema | {"components": document["components"]})


def test_a_parent_stands_the_same_on_every_worker(site):
    first, second = (ask(worker, path_of("stuck"))[1] for worker in site.workers)
    wanted = {"outcome": "IN_PROGRESS", "succeeded": 2, "pending": 2, "required": 4, "missing_children": ["d", "e"]}
    assert first == second == first | wanted | {"failed_children": [{"child_id": "c", "reason": "AC04"}]}


def test_a_closed_parent_stands_as_its_summary(site):
    summaries = site.summaries(2)
    for summary in summaries:
        assert summary.items() <= ask(site.workers[0], path_of(summary["parent_id"]))[1].items()


def test_numbers_keep_their_digits(site):
    for worker in site.workers:
        body = worker.get(path_of("exact"), BEARER)[1]
        assert ":99.90000000000000000001," in body
        assert '{"sum":10.10}' in body


@pytest.mark.parametrize("name", ODD_IDS, ids=range(len(ODD_IDS)))
def test_an_id_may_hold_any_character(site, name):
    for worker in site.workers:
        assert ask(worker, path_of(name))[1]["parent_id"] == name
        [child] = ask(worker, path_of(name, "/children"), status="failed")[1]["children"]
        assert child["child_id"] == name


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        ({"older_than_seconds": 900}, ["file", "stuck", "nearly", "many"]),
        ({"older_than_seconds": 3600}, ["file", "stuck"]),
        ({"state": "closed"}, ["exact", "done"]),
        ({"reports_to": "file"}, ["done", "stuck"]),
        ({"reports_to": "file", "state": "open"}, ["stuck"]),
        ({"reports_to": "odd"}, sorted(ODD_IDS)),
        ({"outcome": "THRESHOLD_PASSED"}, ["done", "exact"]),
        ({"overdue": "true"}, []),
    ],
)
def test_lists_merge_over_workers_and_any_takes_the_cursor(site, filters, wanted):
    rows = follow(site.workers, "/v1/parents", "parents", limit=2, **filters)
    assert [row["parent_id"] for row in rows] == wanted


def test_pages_through_children(site):
    def names(parent_id, status):
        found = follow(site.workers, path_of(parent_id, "/children"), "children", status=status, limit=50)
        return [int(child["child_id"]) for child in found]

    assert names("many", "failed") == list(range(120))
    assert names("many", "missing") == list(range(120, 300))
    assert names("nearly", "missing") == [5000]


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        ("/v1/parents?limit=501", "<= 500"),
        ("/v1/parents?overdeu=true", "overdeu"),
        ("/v1/parents?cursor=xyz", "cursor"),
        ("/v1/parents?cursor=6f00&state=closed", "another list"),
        ("/v1/parents?reports_to=", "reports_to is empty"),
        ("/v1/parents?older_than_seconds=-1", "older_than_seconds"),
        ("/v1/parents/stuck/children", "status"),
        ("/v1/parents/stuck/children?status=failed&cursor=1-2", "cursor"),
        ("/v1/parents/%FF", "not UTF-8"),
        ("/v1/parents/" + "w" * 257, "at most 256"),
        ("/peer/v1?question=7", "question"),
    ],
    ids=lambda value: value[:50],
)
def test_a_bad_request_is_told_why(site, path, complaint):
    status, body = site.workers[0].get(path, BEARER)
    assert status == 400
    assert complaint in json.loads(body)["message"]


@pytest.mark.parametrize("path", ["/v1/parents/acme/batch-7", "/v1/parents/acme/batch-7/children"])
def test_a_bare_slash_in_an_id_is_not_taken_for_an_unknown_parent(site, path):
    status, problem = ask(site.workers[0], path)
    assert (status, problem["error"]) == (400, "bad_request")
    assert "%2F" in problem["message"]


def test_a_worker_of_another_application_is_not_an_owner(site):
    question = {"app_id": "other", "partitions": [], "about": {"type": "parent", "parent_id": "stuck"}}
    assert ask(site.workers[0], "/peer/v1", question=json.dumps(question))[0] == 503


def basic(text):
    return "Basic " + b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    "path", ["/", "/parent?id=stuck", "/v1/parents", "/v1/parents/stuck", "/peer/v1", "/metrics/../v1/parents"]
)
@pytest.mark.parametrize("offer", ["", "Bearer", f"Bearer {TOKEN}x", "Bearer é", TOKEN, "Basic é", basic("me:no")])
def test_nothing_shows_without_the_token(site, path, offer):
    status, body = site.workers[0].get(path, {"Authorization": offer} if offer else {})
    assert status == 401
    assert "token is missing or wrong" in body
    assert site.app_id not in body


def test_the_token_works_as_a_password_under_any_host_name(site):
    for worker in site.workers:
        assert worker.get("/v1/parents", {"Authorization": basic(f"me:{TOKEN}"), "Host": "ops.example"})[0] == 200


def test_a_malformed_request_stays_out_of_the_log(site):
    worker = site.workers[0]
    with socket.create_connection(("127.0.0.1", worker.settings["http_port"])) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert "s3cret" not in worker.log()
    assert '"error"' not in worker.log()
