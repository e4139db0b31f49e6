// The list of live overrides and operators' blocks, one page of the API at a time.
"use strict";
/* exported OverrideList */

/**
 * The API lists entries by policy. This keeps a subject's entries together, with the one for later policies last.
 * @param {LiveOverride[]} entries
 */
const sortedBySubject = (entries) => [...entries].sort((a, b) =>
  a.subject.localeCompare(b.subject) || Number(a.policy === "*") - Number(b.policy === "*"));

class OverrideList {
  /** A page can hold 1,000 entries, so it is read this seldom, unless their number or the store's state changes. */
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
  /** Whether Redis is failing, so that this instance may lack what others have set. */
  #isCutOff = false;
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
  update({caller, store, live_overrides: total}) {
    this.#canWrite = caller.role === "write";
    const isCutOff = store.kind === "redis" && store.state !== "available";
    if (isCutOff !== this.#isCutOff) this.#lastRead.time = -Infinity;
    this.#isCutOff = isCutOff;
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
        [entry.numbers === null ? badge("Blocked", "refused") : numbersText(entry.numbers),
          !entry.in_effect && el("small", {class: "warn"}, "has no effect")]},
      {title: "Until (UTC)", cell: ({until}) => until ? el("time", {}, utc(until)) : "No end"},
    ];
    if (this.#canWrite) {
      columns.push({title: "Action", numeric: true, cell: (entry) => el("button", {
        type: "button", class: "small", value: entry.id, "aria-label": `Remove: ${entry.subject} under ${place(entry)}`,
      }, "Remove")});
    }
    patch(byId("overrides-problem"), this.#isCutOff &&
      notice("warn", "The store is failing, so changes made through other instances may be missing."));
    const none = this.#isCutOff ? "This instance knows of no live overrides or blocks."
      : "There are no live overrides or blocks.";
    patch(this.#list, table(sortedBySubject(overrides), pageNumber > 1 ? "There are no more." : none, columns));
    patch(byId("overrides-page"), `Page ${pageNumber}`);
    byId("overrides-pages").hidden = pageNumber === 1 && next === null;
    byId("overrides-previous").toggleAttribute("disabled", pageNumber === 1);
    byId("overrides-next").toggleAttribute("disabled", next === null);
  }
}
