// Polls the server, and asks for the token when it must.
"use strict";

(() => {
  const pollMillis = 2000;
  const rates = new RateHistory();
  const chart = new TrafficChart(rates);
  const dialog = new ChangeDialog();
  const pause = new ListPause();
  const refusalLists = new RefusalLists(pause);
  /** @type {OverrideList} */
  const overrideList = new OverrideList(pause, dialog, () => lookUp.refresh());
  const lookUp = new LookUp(dialog, (key) => refusalLists.find(key), () => overrideList.refresh());
  const tokenInput = /** @type {HTMLInputElement} */ (byId("token"));
  let timer = 0;
  /** Only the newest poll's answer is shown. */
  let pollNumber = 0;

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
    ++pollNumber;
    clearTimeout(timer);
    api.useToken("");
    rates.interrupt();
    dialog.close();
    lookUp.signOut();
    refusalLists.clear();
    overrideList.clear();
    patch(byId("caller"));
    showConnection("Locked", "muted");
    byId("board").hidden = byId("sign-out").hidden = true;
    byId("sign-in").hidden = false;
    byId("token-error").textContent = complaint;
    tokenInput.focus();
  }

  async function poll() {
    const own = ++pollNumber;
    clearTimeout(timer);
    try {
      /** @type {Status} */
      const status = await api.call("v1/status");
      if (own !== pollNumber) return;
      rates.add(status);
      byId("sign-in").hidden = true;
      byId("board").hidden = false;
      byId("sign-out").hidden = !api.token;
      showConnection("Live", "good");
      showStatus(status, rates);
      chart.update(status);
      lookUp.setRole(status.caller.role);
      refusalLists.update(status);
      overrideList.update(status);
    } catch (error) {
      if (own !== pollNumber) return;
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
  api.useToken();
  poll();
})();
