// Shows the page and the run that the URL names, and keeps them fresh.

import { api } from "./api.js";
import { approvalsPage } from "./approvals.js";
import { deadLettersPage } from "./dead-letters.js";
import { fill } from "./dom.js";
import { overviewPage } from "./overview.js";
import { here } from "./place.js";
import { playgroundPage } from "./playground.js";
import { runPanel } from "./run.js";

const REFRESH_MS = 1000;
const PAGES = new Map([
  ["runs", overviewPage],
  ["approvals", approvalsPage],
  ["dead-letters", deadLettersPage],
  ["playground", playgroundPage],
]);

const byId = (id) => document.getElementById(id);
let shown = {}, page, panel, timer;

function route() {
  const place = here();
  if (place.page !== shown.page || place.agent !== shown.agent) {
    page = (PAGES.get(place.page) ?? overviewPage)(place);
    fill(byId("view"), page.node);
  }
  if (place.run !== shown.run) {
    panel?.close();
    panel = place.run ? runPanel(place.run) : null;
    fill(byId("run"), panel?.node);
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${place.page}` ? "page" : null;
  }
  shown = place;
  refresh();
}

async function refresh() {
  const connection = byId("connection");
  try {
    const status = await api("GET", "status");
    for (const name of ["approvals", "dead_letters"]) fill(byId(name), status[name] || "");
    await Promise.all([page.refresh(status), panel?.refresh()]);
    fill(connection, "Live").className = "live";
  } catch (error) {
    fill(connection, `Reconnecting: ${error.message}`).className = "lost";
  }
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

addEventListener("hashchange", route);
document.addEventListener("visibilitychange", refresh);
route();
