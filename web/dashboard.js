// Polls the server, and asks for the token when it must.
"use strict";

(() => {
  const pollMillis = 2000;
  const rates = new RateHistory();
  const lookUp = new LookUp();
  const tokenInput = /** @type {HTMLInputElement} */ (byId("token"));
  const chosen = /** @type {HTMLSelectElement} */ (byId("chart-policy"));
  const kinds = /** @type {const} */ (["refused", "shadow", "allowed"]);
  const labels = {allowed: "Admitted", refused: "Refused", shadow: "Refused in shadow"};
  const chart = timeChart(/** @type {HTMLCanvasElement} */ (byId("traffic")),
    kinds.map((tone) => ({label: labels[tone], tone, data: []})),
    (millis) => new Date(millis).toLocaleTimeString("en-GB"));
  Object.assign(chart.options.plugins?.legend?.labels ?? {}, {
    filter: (/** @type {{text: string}} */ {text}) =>
      text !== labels.shadow || chart.data.datasets[kinds.indexOf("shadow")].data.length > 0,
  });
  let timer = 0;
  let turn = 0;

  function drawChart() {
    kinds.forEach((kind, i) => {
      const points = rates.points(chosen.value, kind);
      chart.data.datasets[i].data = kind !== "shadow" || points.some(({y}) => y > 0) ? points : [];
    });
    const max = rates.samples.at(-1)?.time ?? 0;
    const first = rates.samples.find(({all}) => all)?.time ?? max;
    Object.assign(chart.options.scales?.x ?? {}, {min: Math.min(first, max - 60_000), max});
    chart.update();
  }

  /** @param {Status} status */
  function offerPolicies({policies}) {
    const [choice, names] = [chosen.value, policies.map(({name}) => name)];
    patch(chosen, ...["", ...names].map((value) => el("option", {value}, value || "All policies")));
    const kept = names.includes(choice) ? choice : "";
    if (chosen.value !== kept) chosen.value = kept;
  }

  /** @param {string} state @param {Tone} tone @param {string} outage */
  function showConnection(state, tone, outage = "") {
    byId("connection").className = `badge ${tone}`;
    patch(byId("connection"), state);
    patch(byId("outage"), outage);
    byId("outage").hidden = !outage;
    document.body.classList.toggle("stale", Boolean(outage));
  }

  /** @param {string} complaint */
  function askForToken(complaint) {
    ++turn;
    clearTimeout(timer);
    api.useToken("");
    rates.interrupt();
    lookUp.clear();
    showConnection("Locked", "muted");
    byId("board").hidden = byId("sign-out").hidden = true;
    byId("sign-in").hidden = false;
    byId("token-error").textContent = complaint;
    tokenInput.focus();
  }

  async function poll() {
    const own = ++turn;
    clearTimeout(timer);
    try {
      /** @type {Status} */
      const status = await api.call("v1/status");
      if (own !== turn) return;
      rates.add(status);
      byId("sign-in").hidden = true;
      byId("board").hidden = false;
      byId("sign-out").hidden = !api.token;
      showConnection("Live", "good");
      showStatus(status, rates);
      offerPolicies(status);
      drawChart();
    } catch (error) {
      if (own !== turn) return;
      if (error instanceof TokenRefused) {
        askForToken(api.token ? "The server refused that token." : "");
        return;
      }
      rates.interrupt();
      showConnection("Offline", "refused", `No new figures: ${messageOf(error)}. Trying again.`);
    }
    timer = setTimeout(poll, pollMillis);
  }

  byId("token-form").addEventListener("submit", (event) => {
    event.preventDefault();
    api.useToken(tokenInput.value.trim());
    tokenInput.value = "";
    poll();
  });
  byId("sign-out").addEventListener("click", () => askForToken(""));
  chosen.addEventListener("change", drawChart);
  api.useToken();
  poll();
})();
