// The list of live overrides and operators' blocks, one page of the API at a time.
"use strict";
/* exported OverrideList */

class OverrideList {
  /** A page can hold 1,000 entries, so it is read this seldom, unless the number of entries changes. */
  static #maxAgeMillis = 10_000;
  #list = byId("overrides");
  #message = byId("overrides-message");
  #pause;
  /** @type {LiveOverride[]} */
  #shown = [];
  /** The `after` of each page, up to the one on show. */
  #cursors = [""];
  /** @type {string | null} */
  #next = null;
  #canWrite = false;
  #lastRead = {time: -Infinity, total: 0};
  /** Only the newest request's answer is shown. */
  #requestNumber = 0;

  /** @param {ListPause} pause @param {ChangeDialog} dialog @param {() => void} onChange Called after a removal. */
  constructor(pause, dialog, onChange) {
    this.#pause = pause;
    this.#list.addEventListener("click", ({target}) => {
      const entry = target instanceof HTMLButtonElement && this.#shown.find(({id}) => id === target.value);
      if (!entry) return;
      dialog.open(changes.remove(entry), (outcome) => {
        this.#message.replaceChildren(outcome);
        this.#message.focus();
        this.#read(true);
        onChange();
      });
    });
    byId("overrides-next").addEventListener("click", () => {
      if (this.#next === null) return;
      this.#cursors.push(this.#next);
      this.#next = null;
      this.#read(true);
    });
    byId("overrides-previous").addEventListener("click", () => {
      if (this.#cursors.length > 1) this.#cursors.pop();
      this.#read(true);
    });
    this.clear();
  }

  clear() {
    ++this.#requestNumber;
    this.#shown = [];
    this.#cursors = [""];
    this.#lastRead.time = -Infinity;
    this.#pause.cancel(this);
    this.#message.replaceChildren();
    patch(this.#list, el("p", {class: "empty"}, "Loading…"));
  }

  /** @param {Status} status */
  update({caller, live_overrides: total}) {
    this.#canWrite = caller.role === "write";
    const time = performance.now();
    if (total === this.#lastRead.total && time - this.#lastRead.time < OverrideList.#maxAgeMillis) return;
    this.#lastRead = {time, total};
    this.#read(false);
  }

  /** Reads the page again after a change that was made elsewhere on the dashboard. */
  refresh() {
    this.#message.replaceChildren();
    this.#read(true);
  }

  /** @param {boolean} isRequested What the operator asked for is drawn at once, even during a pause. */
  async #read(isRequested) {
    const number = ++this.#requestNumber;
    const after = this.#cursors.at(-1);
    this.#pause.cancel(this);
    const draw = await api.call(after ? `v1/overrides?after=${encodeURIComponent(after)}` : "v1/overrides").then(
      (page) => () => this.#draw(page),
      (error) => () => patch(byId("overrides-problem"), notice("warn", `This list is out of date: ${messageOf(error)}.`)));
    if (number !== this.#requestNumber) return;
    if (isRequested) draw();
    else this.#pause.whenResumed(this, draw);
  }

  /** @param {{overrides: LiveOverride[], next: string | null}} page */
  #draw({overrides, next}) {
    const pageNumber = this.#cursors.length;
    this.#shown = overrides;
    this.#next = next;
    /** @param {LiveOverride} entry */
    const place = (entry) => entry.limit ? `${entry.policy} / ${entry.limit}` : policyText(entry);
    /** @type {Column<LiveOverride>[]} */
    const columns = [
      {title: "Subject", cell: (entry) => [lookUpLink(entry.subject), el("small", {}, place(entry), noteText(entry.note))]},
      {title: "Set to", cell: (entry) =>
        [entry.numbers ?? badge("Blocked", "refused"), !entry.in_effect && el("small", {class: "warn"}, "has no effect")]},
      {title: "Until (UTC)", cell: ({until}) => until ? el("time", {}, utc(until)) : "No end"},
    ];
    if (this.#canWrite) {
      columns.push({title: "Action", numeric: true, cell: (entry) => el("button", {
        type: "button", class: "small", value: entry.id, "aria-label": `Remove: ${entry.subject} under ${place(entry)}`,
      }, "Remove")});
    }
    patch(byId("overrides-problem"));
    patch(this.#list,
      table(overrides, pageNumber > 1 ? "There are no more." : "There are no live overrides or blocks.", columns));
    patch(byId("overrides-page"), `Page ${pageNumber}`);
    byId("overrides-pages").hidden = pageNumber === 1 && next === null;
    byId("overrides-previous").toggleAttribute("disabled", pageNumber === 1);
    byId("overrides-next").toggleAttribute("disabled", next === null);
  }
}
