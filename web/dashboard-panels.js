// Shows one status of the server.
"use strict";
/* exported showStatus */

/** @param {number} rate */
const rateText = (rate) => Number.isNaN(rate) ? "–" : count(Number(rate.toFixed(rate < 10 ? 1 : 0)));

/** @param {Status} status */
function showAlerts({store, reloads}) {
  const alerts = present([
    store.state !== "available" && notice("refused", `The store is ${store.state}, so each policy's on_store_error `,
      "decides its checks: ", literal(store.detail)),
    reloads.last_error && notice("warn", "The last reload failed, so the old policies stay: ", literal(reloads.last_error)),
  ]);
  byId("alerts").hidden = alerts.length === 0;
  patch(byId("alerts"), ...alerts);
}

/** @param {Status} status @param {RateHistory} rates */
function showTiles({checks, store}, rates) {
  const [allowed, refused] = [rates.latest("", "allowed"), rates.latest("", "refused")];
  patch(byId("tiles"),
    tile("Admitted a second", rateText(allowed), `${count(checks.allowed)} since this instance started`, "allowed"),
    tile("Refused a second", rateText(refused), `${count(checks.refused)} since this instance started`, "refused"),
    tile("Share refused", Number.isNaN(refused) ? "–" : percent(refused, allowed + refused),
      `${percent(checks.refused, checks.allowed + checks.refused)} since this instance started`),
    tile("Store", store.state[0].toUpperCase() + store.state.slice(1),
      store.kind === "redis" ? "Redis, as this instance sees it" : "This instance's memory",
      store.state === "available" ? "good" : "refused"));
}

/** @param {RateHistory} rates @param {string} policy */
function sparkline(rates, policy) {
  const lines = /** @type {const} */ (["allowed", "refused", "shadow"])
    .map((kind) => ({kind, values: rates.points(policy, kind).slice(-30).map(({y}) => y).filter(Number.isFinite)}));
  const most = Math.max(1, ...lines.flatMap(({values}) => values));
  return svg("svg", {class: "spark", viewBox: "0 0 29 1", preserveAspectRatio: "none", "aria-hidden": "true"},
    ...lines.filter(({kind, values}) => kind === "allowed" || values.some(Boolean)).map(({kind, values}) =>
      svg("polyline", {class: kind, points: values.map((y, i) => `${30 - values.length + i},${1 - y / most}`).join(" ")})));
}

/** @param {Status} status @param {RateHistory} rates */
function showPolicies({policies, limits}, rates) {
  const shadows = new Set(limits.filter((limit) => limit.shadow).map((limit) => limit.policy));
  patch(byId("policies"), table(policies, "No policy has been checked yet.", [
    {title: "Policy", cell: ({name}) => el("b", {}, name)},
    {title: "Admitted/s", numeric: true, cell: ({name}) => rateText(rates.latest(name, "allowed"))},
    {title: "Refused/s", numeric: true, cell: ({name}) => [rateText(rates.latest(name, "refused")),
      shadows.has(name) && el("small", {class: "shadow"}, `${rateText(rates.latest(name, "shadow"))} in shadow`)]},
    {title: "Last minute", numeric: true, cell: ({name}) => sparkline(rates, name)},
    numberColumn("Admitted in all", (policy) => policy.allowed),
    {title: "Refused in all", numeric: true, cell: ({refused, shadow_refused: inShadow}) =>
      [count(refused), inShadow > 0 && el("small", {class: "shadow"}, `${count(inShadow)} in shadow`)]},
  ]));
}

/** @param {Status} status */
function showHealth({store, checks, reloads, live_overrides: overrides, policy_hash: policyHash}) {
  const facts = [
    ...store.kind === "redis" ? [["Redis", store.location], ["Open breakers", count(store.open_breakers)]] : [],
    ["Keys in memory", `${count(store.keys)} of ${count(store.max_keys)}`],
    ["Evictions", count(store.evictions)],
    ["Degraded checks", count(checks.degraded)],
    ["Bad requests", count(checks.bad)],
    ["Reloads", `${count(reloads.ok)} done, ${count(reloads.failed)} failed`],
    ["Policy hash", policyHash],
    ["Live overrides, blocks", count(overrides) + (store.kind === "redis" ? ", for all instances" : "")],
  ];
  patch(byId("health"), ...facts.map(([name, value]) => fact(name, value)));
}

/** @param {Status} status */
function showLimits({limits}) {
  patch(byId("limits"), table(limits, "No policy is loaded.", [
    {title: "Policy and limit", cell: ({policy, name, shadow}) =>
      [el("b", {}, policy), ` / ${name}`, shadow && badge("shadow", "shadow")]},
    {title: "Per", cell: ({per}) => literal(per)},
    {title: "Rate", cell: ({rate}) => rate},
    {title: "Algorithm", cell: ({algorithm}) => words(algorithm) || "–"},
    {title: "On store error", cell: (limit) => limit.on_store_error},
    numberColumn("Overrides", (limit) => limit.overrides),
  ]), limits.length >= 1000 && el("p", {class: "hint"}, "The list stops at 1,000 limits."));
}

/** @param {Status} status */
function showCaller({caller}) {
  patch(byId("caller"), caller.name !== null && el("span", {}, "Signed in as ", el("b", {}, caller.name)),
    caller.role === "read" && badge("Read-only", "warn"));
}

/** @param {Status} status @param {RateHistory} rates */
function showStatus(status, rates) {
  patch(byId("instance"),
    `Instance ${status.instance} · version ${status.version} · up ${span(status.time_ms - status.started_ms)}`);
  for (const id of ["look-up-scope", "overrides-scope"]) {
    patch(byId(id), status.store.kind === "redis" ? "All instances" : "This instance");
  }
  for (const show of [showCaller, showAlerts, showTiles, showPolicies, showHealth, showLimits]) show(status, rates);
}
