// The chart of checks a second, and its menu of policies.
"use strict";
/* exported TrafficChart */

class TrafficChart {
  static #kinds = /** @type {const} */ (["refused", "shadow", "allowed"]);
  static #labels = {allowed: "Admitted", refused: "Refused", shadow: "Refused in shadow"};
  #menu = /** @type {HTMLSelectElement} */ (byId("chart-policy"));
  #chart;
  #rates;

  /** @param {RateHistory} rates */
  constructor(rates) {
    const [kinds, labels] = [TrafficChart.#kinds, TrafficChart.#labels];
    this.#rates = rates;
    this.#chart = timeChart(/** @type {HTMLCanvasElement} */ (byId("traffic")),
      kinds.map((tone) => ({label: labels[tone], tone, data: []})), (millis) => `${utcClock(millis)} UTC`);
    Object.assign(this.#chart.options.plugins?.legend?.labels ?? {}, {
      filter: (/** @type {{text: string}} */ {text}) =>
        text !== labels.shadow || this.#chart.data.datasets[kinds.indexOf("shadow")].data.length > 0,
    });
    this.#menu.addEventListener("change", () => this.#draw());
  }

  /** @param {Status} status */
  update({policies}) {
    const [choice, names] = [this.#menu.value, policies.map(({name}) => name)];
    patch(this.#menu, ...["", ...names].map((value) => el("option", {value}, value || "All policies")));
    const kept = names.includes(choice) ? choice : "";
    if (this.#menu.value !== kept) this.#menu.value = kept;
    this.#draw();
  }

  #draw() {
    TrafficChart.#kinds.forEach((kind, i) => {
      const points = this.#rates.points(this.#menu.value, kind);
      this.#chart.data.datasets[i].data = kind !== "shadow" || points.some(({y}) => y > 0) ? points : [];
    });
    const max = this.#rates.samples.at(-1)?.time ?? 0;
    const first = this.#rates.samples.find(({all}) => all)?.time ?? max;
    Object.assign(this.#chart.options.scales?.x ?? {}, {min: Math.min(first, max - 60_000), max});
    this.#chart.update();
  }
}
