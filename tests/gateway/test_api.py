"""Every route, against a real worker."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from tests.gateway.helpers import events, final, refusal, send
from tests.support.models import calls
from tests.support.probes import until


def test_a_run_is_submitted_followed_and_read(http, client):
    response = http.post("/runs", json={"agent": "echo", "input": "héllo\u2028\r\nthere", "user_id": 7})
    run_id, path = response.json()["id"], response.headers["location"]
    stream = http.get(f"{path}/events")
    logged = [json.loads(each) for each in re.findall(r"id: \d+\ndata: ([^\n]*)\n\n", stream.text)]
    assert stream.headers["content-type"].startswith("text/event-stream")
    assert [each["type"] for each in logged] == [each.type for each in client.get(run_id).events()]
    assert logged[-1]["output"] == final(http, run_id)["output"] == "you said héllo\u2028\r\nthere"
    run = http.get(path).json()
    assert (run["state"], run["user_id"], run["steps"][0]["kind"]) == ("completed", "7", "model")
    assert run_id in [each["id"] for each in http.get("/runs").json()]


def test_a_stream_resumes_and_then_says_that_it_is_over(served, http):
    run_id = send(http, "stalling", "resume")
    path = f"/runs/{run_id}/events"
    with http.stream("GET", path) as response:
        seen = next(each for each in events(response) if each["type"] == "chunk")["seq"]
    with http.stream("GET", f"{path}?after=0", headers={"last-event-id": str(seen)}) as response:
        served.open("resume")
        rest = list(events(response))
    assert [each.get("text", each["type"]) for each in rest] == ["two", "completed"]
    assert list(events(http.get(path, params={"after": seen}))) == rest
    assert http.get(path, headers={"last-event-id": str(rest[-1]["seq"])}).status_code == 204
    assert refusal(http.get(path, headers={"last-event-id": "-1"})) == (400, "invalid_request")


def test_a_reader_who_leaves_frees_the_subscription_and_not_the_run(served, http):
    run_id = send(http, "stalling", "left")
    channel = served.key(f"run:{run_id}")
    with http.stream("GET", f"/runs/{run_id}/events"):
        until(lambda: served.redis.pubsub_numsub(channel)[0][1] == 1)
    until(lambda: served.redis.pubsub_numsub(channel)[0][1] == 0)
    assert http.get(f"/runs/{run_id}/result?wait_seconds=0.01").status_code == 202
    served.open("left")
    assert final(http, run_id)["output"] == "one two"


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b"", "not valid JSON"),
        (b"\xff", "not valid JSON"),
        (b"[]", "JSON object"),
        (b'{"agent": "echo", "input": NaN}', "not valid JSON"),
        (b'{"agent": "echo", "input": "\\ud800"}', "not valid JSON"),
        (b'{"agent": "echo", "input": 1, "userid": 1}', "did you mean 'user_id'"),
        (b'{"agent": "echo", "input": ' + b"[" * 99 + b"]" * 99 + b"}", "nests deeper"),
        (b'{"op": "cancle"}', "did you mean 'cancel'"),
    ],
)
def test_a_bad_message_is_refused_in_the_parsers_words(http, body, says):
    response = http.post("/runs", content=body)
    assert refusal(response) == (400, "invalid_request")
    assert says in response.json()["error"]["message"]


def test_errors_have_one_shape(http):
    assert send(http, "echo", "a", id="taken") == send(http, "echo", "a", id="taken")
    conflict = http.post("/runs", json={"agent": "echo", "input": "b", "id": "taken"})
    assert refusal(conflict) == (409, "id_conflict")
    for path in ("/runs/nothing", "/runs/%ff%00", "/groups/nothing", "/dead-letters/1", "/docs", "/redoc"):
        assert refusal(http.get(path)) == (404, "not_found")
    assert refusal(http.put("/runs")) == (405, "method_not_allowed")
    assert refusal(http.get("/runs?limit=0")) == (400, "invalid_request")
    assert refusal(http.get("/agents/ecko")) == (404, "unknown_agent")


def test_cancel_by_route_or_by_command_and_retry(served, http):
    first, second = send(http, "stalling", "cancel"), send(http, "stalling", "cancel")
    assert [http.post(f"/runs/{first}/cancel").json()["cancelled"] for _ in range(2)] == [True, False]
    assert http.post("/runs", json={"op": "cancel", "run_id": second}).status_code == 204
    assert final(http, first)["type"] == final(http, second)["type"] == "cancelled"
    served.open("cancel")
    again = http.post(f"/runs/{first}/retry").json()["id"]
    assert final(http, again)["output"] == "one two"
    assert refusal(http.post(f"/runs/{again}/retry")) == (400, "invalid_request")


def test_approval(http):
    run_id = send(http, "cashier", calls(("refund", {"amount": 5})))
    (ask,) = until(lambda: [each for each in http.get("/approvals").json() if each["run_id"] == run_id])
    path, verdict = f"/runs/{run_id}/approve", {"call_id": ask["call_id"], "approved": True}
    assert refusal(http.post(path, json=verdict | {"approved": "no"})) == (400, "invalid_request")
    assert refusal(http.post(path, json=verdict | {"call_id": "other"})) == (404, "not_found")
    assert http.post(path, json=verdict).status_code == 204
    assert final(http, run_id)["output"] == "refunded 5"


def test_a_batch_is_counted_read_and_retried(http):
    batch = {"agent": "flaky", "inputs": ["b1", "b2"], "metadata": {"n": 1}}
    for _ in range(2):
        assert sum(http.post("/groups/nightly", json=batch).json().values()) == 2
    until(lambda: http.get("/groups/nightly").json()["failed"] == 2)
    assert http.post("/groups/nightly/retry").json() == {"retried": 2}
    until(lambda: http.get("/groups/nightly").json()["completed"] == 2)
    results = http.get("/groups/nightly/results").json()
    assert [(each["output"], each["metadata"]) for each in results] == [("b1", {"n": 1}), ("b2", {"n": 1})]
    assert http.get(f"/runs/{results[0]['run_id']}").json()["priority"] == "low"
    for bad in ({"id": "x"}, {"inputs": []}, {"user_id": "a b"}, {"op": "cancel"}):
        assert refusal(http.post("/groups/other", json=batch | bad)) == (400, "invalid_request")


def test_a_conversation_is_its_users_alone(served, http):
    run_id = send(http, "stalling", "mine", conversation_id="c1", user_id="ann")
    path, ann = "/conversations/c1", {"user_id": "ann"}
    assert [each["id"] for each in http.get(f"{path}/runs", params=ann).json()] == [run_id]
    busy = {"agent": "echo", "input": "", "conversation_id": "c1", "on_busy": "reject"}
    assert refusal(http.post("/runs", json=busy | ann)) == (409, "busy")
    for other in ({}, {"user_id": "bob"}):
        assert refusal(http.get(f"{path}/messages", params=other)) == (403, "forbidden")
        assert refusal(http.get(f"{path}/runs", params=other)) == (403, "forbidden")
        assert refusal(http.delete(path, params=other)) == (403, "forbidden")
    served.open("mine")
    final(http, run_id)
    assert [each["content"] for each in http.get(f"{path}/messages", params=ann).json()] == [
        "mine",
        "one two",
    ]
    assert http.delete(path, params=ann).status_code == 204
    assert http.get(f"{path}/messages", params=ann).json() == []


def test_forgetting_a_user_ends_their_open_streams(http):
    run_id = send(http, "stalling", "forgotten", user_id="gone")
    with http.stream("GET", f"/runs/{run_id}/events") as response:
        assert http.delete("/users/gone").status_code == 204
        response.read()
    assert refusal(http.get(f"/runs/{run_id}")) == (404, "not_found")


def test_files_reach_their_users_runs(http):
    def upload(number):
        return http.post("/files?name=a.txt&user_id=ann", content=f"{number},").json()

    with ThreadPoolExecutor(8) as pool:
        files = list(pool.map(upload, range(8)))
    assert files[0]["media_type"] == "text/plain"
    ids = [each["id"] for each in files]
    assert final(http, send(http, "reader", "", user_id="ann", files=ids))["output"] == "0,1,2,3,4,5,6,7,"
    assert refusal(http.post("/runs", json={"agent": "reader", "input": "", "files": ids}))[0] == 404
    assert refusal(http.post("/files?name=a", files={"file": b"x"})) == (400, "invalid_request")


def test_a_preset_sets_what_a_request_may_not(http):
    preset = {"agent": "triage", "settings": {"desk": "billing"}}
    assert http.put("/presets/billing", json=preset).status_code == 204
    assert http.get("/agents/billing").json()["preset"]["agent"] == "triage"
    assert final(http, send(http, "billing", {"text": "x"}))["output"]["desk"] == "billing"
    assert refusal(http.put("/presets/echo", json=preset)) == (400, "invalid_request")
    assert [http.delete("/presets/billing").status_code for _ in range(2)] == [204, 404]


def test_dead_letters_are_read_corrected_and_dropped(served, http):
    served.push(b"\xffnot json", b"\xffnot json")
    until(lambda: len([each for each in http.get("/dead-letters").json() if each["size_bytes"] == 9]) == 2)
    first, second = (f"/dead-letters/{each['id']}" for each in http.get("/dead-letters?limit=2").json())
    assert http.get(first).json()["body"] == "\\xffnot json"
    assert refusal(http.post(f"{first}/requeue")) == (400, "invalid_request")
    run_id = http.post(f"{first}/requeue", json={"agent": "echo", "input": "fixed"}).json()["id"]
    assert final(http, run_id)["output"] == "you said fixed"
    assert http.delete(second).status_code == 204
    assert [http.get(each).status_code for each in (first, second)] == [404, 404]


def test_the_traceparent_header_reaches_the_run(served, http):
    trace = f"00-{'a' * 32}-{'b' * 16}-01"
    http.post("/runs", json={"agent": "echo", "input": "", "id": "traced"}, headers={"traceparent": trace})
    assert json.loads(served.redis.hget(served.key("run:traced"), "request"))["traceparent"] == trace


def test_openapi_describes_what_is_really_sent(http):
    response = http.get("/openapi.json")
    document = response.json()
    assert set(re.findall(r'"#/([^"]+)"', response.text)) <= {
        f"components/schemas/{name}" for name in document["components"]["schemas"]
    }

    def fits(value, part):
        (content,) = part["content"].values()
        schema = content["schema"] | {"components": document["components"]}
        return jsonschema.Draft202012Validator(schema).is_valid(value)

    paths, run_id = document["paths"], send(http, "echo", "hi")
    assert fits({"agent": "echo", "input": 1}, paths["/runs"]["post"]["requestBody"])
    assert not fits({"agent": "echo", "inptu": 1}, paths["/runs"]["post"]["requestBody"])
    stream = paths["/runs/{run_id}/events"]["get"]["responses"]["200"]
    assert all(fits(each, stream) for each in events(http.get(f"/runs/{run_id}/events")))
    for path in ("/status", "/agents", "/runs/{run_id}", "/runs/{run_id}/result"):
        assert fits(http.get(path.format(run_id=run_id)).json(), paths[path]["get"]["responses"]["200"])
    assert fits(http.get("/runs/nothing").json(), paths["/runs/{run_id}"]["get"]["responses"]["default"])
