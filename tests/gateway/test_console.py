"""The console, in headless Chromium."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.gateway.helpers import AGENTS, TOKEN, start_gateway
from tests.support.deployment import ROOT
from tests.support.models import calls
from tests.support.needs import missing
from tests.test_docs import blocks

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        missing("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, served):
    page, faults = browser.new_page(base_url=served.gateway.url), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: TOKEN in request.url and faults.append(request.url))
    yield page
    page.close()
    assert faults == []


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_runs_are_listed_and_their_text_stays_text(served, page, client):
    run = client.send("echo", MARKUP, id="marked-up", metadata={"note": MARKUP})
    page.goto("/")
    expect(page.get_by_text(client.status().workers[0].id)).to_be_visible()
    page.get_by_role("link", name=run.id).click()
    expect(page.locator(".chunk .text")).to_have_text(f"you said {MARKUP}")
    expect(page.locator(".input .text")).to_have_text(MARKUP)
    expect(page.locator(".steps summary")).to_contain_text("model chat")
    assert page.locator("main img, main b").count() == 0


def test_a_reload_a_killed_worker_and_a_new_gateway_end_with_the_right_text(deploy, page):
    deployment = deploy(lease_seconds=1)
    doomed, run = deployment.spawn("worker", AGENTS), deployment.client.send("restarting", "changed")
    gateway = start_gateway(deployment)
    page.goto(f"{gateway.url}/#/runs?run={run.id}")
    expect(page.locator(".chunk .text")).to_have_text("one two")
    page.reload()
    expect(page.locator(".chunk .text")).to_have_text("one two")
    doomed.kill()
    gateway.kill()
    deployment.spawn("worker", AGENTS)
    start_gateway(deployment, port=gateway.port)
    expect(page.locator("li.completed")).to_be_visible()
    assert page.locator(".timeline .text").all_text_contents()[-1:] == [run.result()] == ["uno dos three"]
    assert page.locator(".chunk .text").all_text_contents() == ["uno dos three"]


def test_approving_and_denying(page, client):
    first, second = (client.send("cashier", calls(("refund", {"amount": n}))) for n in (111, 2**53 + 1))
    page.goto(f"/#/approvals?run={first.id}")
    other = page.locator("#view .card", has_text=f'"amount": {2**53 + 1}')
    other.get_by_label("Reason").fill("too much")
    press(page.locator("#run"), "Approve")
    expect(page.locator("#view .card", has_text='"amount": 111')).to_have_count(0)
    press(other, "Deny")
    assert first.result() == "refunded 111"
    assert "too much" in second.result()


def test_cancelling_and_retrying(served, page, client):
    page.goto(f"/#/runs?run={client.send('stalling', 'by hand').id}")
    press(page, "Cancel")
    expect(page.locator("li.cancelled")).to_be_visible()
    served.open("by hand")
    press(page, "Retry")
    expect(page.locator(".chunk .text")).to_have_text("one two")


def test_a_dead_letter_is_corrected_and_sent_again(served, page):
    served.push({"agent": "echo", "input": "x", MARKUP: 1})
    page.goto("/#/dead-letters")
    page.locator("summary", has_text=MARKUP).click()
    page.get_by_label("Message").fill('{"agent": "echo", "input": "mended"}')
    press(page, "Requeue")
    expect(page.locator(".chunk .text")).to_have_text("you said mended")


def test_the_playground_runs_a_form_and_saves_a_preset(page, client):
    def output():
        return json.loads(page.locator("li.completed pre").text_content())

    page.goto("/#/playground")
    page.get_by_label("Agent").select_option("triage")
    page.fill("[name='input.text']", "fire")
    page.select_option("[name='input.urgent']", "true")
    page.fill("[name='input.tags']", '["a"]')
    page.select_option("[name='settings.tone']", label="warm")
    page.fill("[name='settings.limits.words']", "7")
    press(page, "Run")
    settings = {"tone": "warm", "desk": "general", "limits": {"words": 7}}
    assert output() == {"text": "fire", "urgent": True, "tags": ["a"], **settings}
    press(page, "Close")
    page.fill("[name='settings.desk']", "vip")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("settings.desk: only a preset")
    page.get_by_label("Preset's key").fill("vip-desk")
    press(page, "Save preset")
    expect(page.get_by_role("button", name="Delete")).to_be_visible()
    page.fill("[name='input.text']", "again")
    press(page, "Run")
    assert output().items() >= (settings | {"desk": "vip"}).items()


def test_it_asks_for_the_token_and_then_uploads_and_streams(page, locked):
    page.goto(f"{locked.url}/#/playground?agent=reader")
    for token, hint in (("wröng✓", "stays in this tab"), (TOKEN, "was refused")):
        expect(page.get_by_text(hint)).to_be_visible()
        page.get_by_label("RUNLANE_TOKEN").fill(token)
        press(page, "Sign in")
    page.set_input_files("[name=files]", {"name": "a.txt", "mimeType": "text/plain", "buffer": b"contents"})
    press(page, "Run")
    expect(page.locator("li.completed .text")).to_have_text("contents")
    page.reload()
    expect(page.locator("li.completed .text")).to_have_text("contents")


def test_a_stock_event_source_gets_each_event_once_and_stops(page, client):
    run = client.send("echo", "hi")
    page.goto("/")
    seqs = page.evaluate(
        """id => new Promise(resolve => {
            const source = new EventSource(`/runs/${id}/events`), seqs = [];
            source.onmessage = message => seqs.push(JSON.parse(message.data).seq);
            source.onerror = () => source.readyState === EventSource.CLOSED && resolve(seqs);
        })""",
        run.id,
    )
    assert seqs == [event.seq for event in run.events()]


def test_the_documented_page_ends_with_the_right_text_after_a_reload_and_a_reset(deploy, page):
    [html] = blocks(ROOT / "docs" / "http.md", "html")
    deployment = deploy(lease_seconds=1)
    doomed, gateway = deployment.spawn("worker", AGENTS), start_gateway(deployment)
    doomed.wait_until_ready()
    body = html.replace('"support"', '"wavering"')
    page.route("**/chat.html", lambda route: route.fulfill(body=body, content_type="text/html"))
    page.goto(f"{gateway.url}/chat.html")
    page.get_by_label("Question").fill("anything")
    press(page, "Ask")
    expect(page.locator("#answer")).to_have_text("one two")
    page.reload()
    expect(page.locator("#answer")).to_have_text("one two")
    doomed.kill()
    deployment.spawn("worker", AGENTS)
    expect(page.locator("#answer")).to_have_text("uno dos")
    deployment.open("wavering")
    expect(page.locator("#answer")).to_have_text("uno dos three")


def test_another_sites_page_can_neither_submit_nor_frame(served, page, http, tmp_path):
    (tmp_path / "index.html").write_text(f'<iframe src="{served.gateway.url}/"></iframe>')
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    body = json.dumps({"agent": "echo", "input": "", "id": "forged"})
    post = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).catch(() => {})"
    page.evaluate(post, [f"{served.gateway.url}/runs", body])
    assert http.get("/runs/forged").status_code == 404
    assert page.frames[1].locator("nav").count() == 0
