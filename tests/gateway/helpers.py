import json

from tests.support.probes import until

AGENTS = "tests.gateway.agents"
TOKEN = "correct-horse"


def start_gateway(deployment, *options, port=0, **settings):
    gateway = deployment.spawn("serve", "--port", str(port), *options, **settings)
    until(lambda: gateway.logged("gateway ready") or not gateway.is_alive, timeout=60)
    assert gateway.is_alive, gateway.output
    gateway.url = gateway.logged("gateway ready")[0]["url"]
    gateway.port = int(gateway.url.rpartition(":")[2])
    return gateway


def send(http, agent, input, **fields):
    response = http.post("/runs", json={"agent": agent, "input": input, **fields})
    assert response.status_code == 202, response.text
    return response.json()["id"]


def final(http, run_id):
    return http.get(f"/runs/{run_id}/result").json()


def events(response):
    return (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


def refusal(response):
    """The status and the code, having checked the shape."""
    assert response.json().keys() == {"error"}
    assert response.json()["error"].keys() == {"code", "message", "retryable"}
    return response.status_code, response.json()["error"]["code"]
