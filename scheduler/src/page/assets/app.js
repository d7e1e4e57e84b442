// Signing in, and keeping the page current.
//
// The token lives in this tab's session storage and travels only in the Authorization header.
// There is no cookie, so no other site can make a request that carries it.

import { byId, update } from "./dom.js";
import { COLOURS, clock, plain } from "./format.js";
import { drawPlots, forgetPlots } from "./plots.js";
import { details, summary } from "./views.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 10000;
const TOKEN_KEY = "telewarp-token";

/** A browser may forbid storage. A reload then asks for the token again. */
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

let token = stored((storage) => storage.getItem(TOKEN_KEY));
let overview = null;
let timer = null;
/** Counts requests, so that an answer is dropped if a newer request or a sign-out came first. */
let latest = 0;
/** A tenant keeps its colour for as long as the page is open. */
const colours = new Map();

function colour(tenant) {
  if (!colours.has(tenant) && colours.size < COLOURS) colours.set(tenant, `c${colours.size}`);
  return colours.get(tenant) ?? "rest";
}

function draw() {
  byId("sign-in").hidden = overview !== null;
  byId("pool").hidden = byId("account").hidden = overview === null;
  if (overview === null) return;
  const { tenant, time } = overview;
  byId("viewer").textContent = tenant === null ? "Whole pool" : `Tenant ${plain(tenant)}`;
  byId("first-heading").textContent = tenant === null ? "Nodes" : "Sessions";
  byId("freshness").textContent = `Updated ${clock(time, true)}`;
  update(byId("summary"), summary(overview));
  drawPlots(overview, Number(byId("period").value), colour);
  update(byId("details"), details(overview, byId("filter").value, colour));
}

function complain(problem) {
  byId("problem").hidden = problem === null;
  byId("problem").textContent = problem;
  byId("pool").classList.toggle("stale", problem !== null);
  byId("freshness").className = `badge ${problem === null ? "good" : "bad"}`;
}

function signOut(problem) {
  latest += 1;
  clearTimeout(timer);
  token = overview = null;
  stored((storage) => storage.removeItem(TOKEN_KEY));
  colours.clear();
  forgetPlots();
  for (const id of ["viewer", "summary", "details"]) byId(id).replaceChildren();
  byId("filter").value = "";
  complain(problem);
  draw();
  byId("token").focus();
}

/** The overview, or else a `problem`, which is `final` if the token is at fault. */
async function ask() {
  try {
    const response = await fetch(`api/overview?seconds=${byId("period").value}`, {
      headers: { Authorization: `Bearer ${token}` },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    if (response.ok) return { answer: await response.json() };
    const { error } = await response.json().catch(() => ({}));
    return { problem: error ?? `HTTP status ${response.status}`, final: response.status === 401 };
  } catch {
    return { problem: "the scheduler does not answer" };
  }
}

async function refresh() {
  clearTimeout(timer);
  if (token === null) return;
  const mine = ++latest;
  const { answer, problem, final } = await ask();
  if (mine !== latest) return;
  if (final) return signOut(`Cannot sign in: ${problem}.`);
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
  if (answer) {
    overview = answer;
    stored((storage) => storage.setItem(TOKEN_KEY, token));
  }
  const age = overview ? ` What follows is from ${clock(overview.time, true)}.` : "";
  complain(answer ? null : `Cannot read the pool: ${problem}. Trying again.${age}`);
  draw();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  byId("token").value = "";
  // Anything else cannot be put in a header.
  if (/^[!-~]{1,1024}$/.test(token)) refresh();
  else signOut("Cannot sign in: that is not a token.");
});
byId("sign-out").addEventListener("click", () => signOut(null));
byId("period").addEventListener("change", refresh);
byId("filter").addEventListener("input", draw);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
window.addEventListener("resize", draw);

byId("in-clear").hidden = window.isSecureContext;
if (token === null) signOut(null);
else refresh();
