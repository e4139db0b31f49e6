// The lists of the most refused subjects, and of those whom shadow policies would refuse.
"use strict";
/* exported RefusalLists */

class RefusalLists {
  #pause;
  /** @type {Refusal[]} */
  #shown = [];
  /** The request in flight. Its answer is dropped if this has changed. @type {Promise<RecentRefusals> | null} */
  #request = null;

  /** @param {ListPause} pause */
  constructor(pause) {
    this.#pause = pause;
    this.clear();
  }

  clear() {
    this.#request = null;
    this.#shown = [];
    this.#pause.cancel(this);
    for (const id of ["most-refused", "shadow-refused"]) patch(byId(id), el("p", {class: "empty"}, "Loading…"));
  }

  /** @param {RefusalKey} key */
  find(key) {
    return this.#shown.find((refusal) => isSameRefusal(refusal, key));
  }

  /** @param {Status} status */
  async update({limits}) {
    if (this.#request) return;
    const request = this.#request = api.call("v1/refusals");
    const draw = await request.then(
      (answer) => () => this.#draw(answer, limits.some(({shadow}) => shadow)),
      (error) => () => RefusalLists.#warn(`This list is out of date: ${messageOf(error)}.`));
    if (request !== this.#request) return;
    this.#request = null;
    this.#pause.whenResumed(this, draw);
  }

  /** @param {RecentRefusals} answer @param {boolean} hasShadowPolicy */
  #draw({refusals, shadow, scope, instances, problem}, hasShadowPolicy) {
    this.#shown = [...refusals, ...shadow];
    const fleet = instances > 0 ? `All instances, ${count(instances)} with refusals` : "All instances";
    patch(byId("most-refused-scope"), scope === "fleet" ? fleet : "This instance");
    patch(byId("shadow-refused-scope"), scope === "fleet" ? "All instances" : "This instance");
    RefusalLists.#warn(problem && `Other instances' refusals are missing: ${escapeInvisible(problem)}`);
    const where = problem ? " on this instance" : "";
    patch(byId("most-refused"), refusalTable(refusals, `Nobody has been refused lately${where}.`));
    patch(byId("shadow-refused"), refusalTable(shadow, `No shadow policy would have refused anybody lately${where}.`));
    byId("shadow-card").hidden = !hasShadowPolicy && shadow.length === 0;
  }

  /** Both lists come from one answer, so they share its problem. @param {string | null} text */
  static #warn(text) {
    for (const id of ["most-refused-problem", "shadow-refused-problem"]) patch(byId(id), text && notice("warn", text));
  }
}
