// Runs look-ups, and keeps the search box, the URL and the result in step.
//
// Typed text may hold a secret, and only the server knows. So the text leaves the box when it is sent, and goes nowhere
// but into that request. The box and the URL get the server's form of it, in which secrets are hashes.
"use strict";
/* exported LookUp */

class LookUp {
  #input = /** @type {HTMLInputElement} */ (byId("subject"));
  #message = byId("look-up-message");
  #result = byId("look-up-result");
  #dialog;
  #findListed;
  #onChange;
  /** Null while nobody is signed in. @type {Status["caller"]["role"] | null} */
  #role = null;
  /** Only the newest request's answer is shown. */
  #requestNumber = 0;
  /** The refusal on show, which is kept in case the server forgets it. @type {Refusal | undefined} */
  #refusal;

  /**
   * @param {ChangeDialog} dialog
   * @param {(key: RefusalKey) => Refusal | undefined} findListed Finds a refusal in the page's lists.
   * @param {() => void} onChange Called after the operator has made a change.
   */
  constructor(dialog, findListed, onChange) {
    this.#dialog = dialog;
    this.#findListed = findListed;
    this.#onChange = onChange;
    byId("look-up").addEventListener("submit", (event) => {
      event.preventDefault();
      // The server's form has escapes, which typed text does not, so it must not go back as a query.
      if (this.#input.value === targetOf(location.hash).context) this.refresh();
      else this.#search(this.#input.value);
    });
    byId("board").addEventListener("click", (event) => this.#followLink(event));
    addEventListener("popstate", () => {
      this.#dialog.close();
      this.refresh();
    });
  }

  /** Runs the URL's look-up once somebody is signed in. @param {Status["caller"]["role"]} role */
  setRole(role) {
    if (role === this.#role) return;
    this.#role = role;
    this.refresh();
  }

  /** Empties the view. The URL stays, so that a shared link opens after signing in. */
  signOut() {
    ++this.#requestNumber;
    this.#role = null;
    this.#refusal = undefined;
    this.#input.value = "";
    this.#show([], []);
  }

  /** Looks up what the URL names. @param {Node} [outcome] The outcome of a change, to show above the answer. */
  async refresh(outcome) {
    if (!this.#role) return;
    const target = targetOf(location.hash);
    const isCurrent = this.#startWaiting(target.context ?? "", outcome);
    // A refusal is shown even if its limits cannot be read, so each step fails by itself.
    const explained = await LookUp.#attempt(LookUp.#explain(target.context));
    const found = await LookUp.#attempt(this.#findRefusal(target, explained.value));
    if (!isCurrent()) return;
    const answer = explained.value;
    this.#refusal = found.value?.refusal;
    if (answer) this.#adoptContext(target, answer.context);
    this.#show([outcome, explained.failure ?? found.failure, answer && LookUp.#summary(answer)], [
      ...found.value ? refusalView(found.value) : [],
      !target.key && !target.context &&
        el("p", {class: "empty"}, "A subject's refusals, use, overrides and blocks will show here."),
      ...answer ? explanationView(answer, this.#refusal, this.#changeButton) : [],
    ]);
  }

  /** Puts the server's form of the context into the URL and the box. @param {LookUpTarget} target @param {string} context */
  #adoptContext(target, context) {
    if (context === target.context) return;
    history.replaceState(null, "", fragmentOf({context, key: target.key}));
    if (this.#input.value === target.context) this.#input.value = context;
  }

  /** @param {string} query */
  async #search(query) {
    const isCurrent = this.#startWaiting("");
    try {
      /** @type {Explanation} */
      const answer = await api.call("v1/explain", {query});
      if (!isCurrent()) return;
      LookUp.#pushUrl(fragmentOf({context: answer.context, key: null}));
      this.#input.value ||= answer.context;
      this.#show([LookUp.#summary(answer)], explanationView(answer, undefined, this.#changeButton));
    } catch (error) {
      if (!isCurrent()) return;
      LookUp.#pushUrl("");
      this.#show([LookUp.#failure(error), el("small", {}, "The box was emptied, in case it held a secret.")], []);
    }
  }

  /**
   * Prefers the newest record of the refusal. A record with another context would not match the limits shown below it,
   * so it is returned only as the newer one.
   * @param {LookUpTarget} target @param {Explanation | undefined} answer @returns {Promise<RefusalSearch | undefined>}
   */
  async #findRefusal({context, key}, answer) {
    if (!key) return undefined;
    /** @param {Refusal | undefined} refusal */
    const hasKey = (refusal) => refusal && isSameRefusal(refusal, key);
    const known = [...answer?.refusals ?? [], this.#findListed(key), this.#refusal]
      .find((refusal) => hasKey(refusal) && refusal?.context === context);
    if (known) return {refusal: known};
    /** @type {RecentRefusals} */
    const {refusals, shadow, problem} = await api.call("v1/refusals");
    // The lists have only the most refused subjects. A look-up of the subject finds its refusal under any context.
    const newest = [...refusals, ...shadow].find(hasKey) ??
      (answer && (await LookUp.#explain(key.subject))?.refusals.find(hasKey));
    return newest?.context === context ? {refusal: newest} : {newer: newest, problem};
  }

  /** @param {MouseEvent} event */
  #followLink(event) {
    const link = event.target instanceof Element && event.target.closest("a");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    LookUp.#pushUrl(link.hash);
    this.refresh();
    this.#result.focus({preventScroll: true});
    if (this.#input.getBoundingClientRect().top < 0) byId("look-up-card").scrollIntoView();
  }

  /** @type {ChangeButton} */
  #changeButton = (label, scope, change) => {
    if (this.#role !== "write") return null;
    const button = el("button", {type: "button", class: "small", "aria-label": `${label}: ${scope}`}, label);
    button.addEventListener("click", () => this.#dialog.open(change, (outcome) => {
      this.refresh(outcome);
      this.#result.focus({preventScroll: true});
      this.#message.scrollIntoView({block: "nearest"});
      this.#onChange();
    }));
    return button;
  };

  /**
   * Puts the waiting state in place of the last result. Returns a test of whether this request is still the newest.
   * @param {string} boxText @param {Node} [outcome]
   */
  #startWaiting(boxText, outcome) {
    const number = ++this.#requestNumber;
    this.#input.value = boxText;
    this.#show([outcome], [el("p", {class: "empty"}, "Looking up…")]);
    this.#result.ariaBusy = "true";
    return () => number === this.#requestNumber;
  }

  /** @param {Child[]} message @param {Child[]} content */
  #show(message, content) {
    this.#message.replaceChildren(...present(message));
    this.#result.replaceChildren(...present(content));
    this.#result.ariaBusy = "false";
  }

  /** @param {string | null} context @returns {Promise<Explanation | undefined>} */
  static async #explain(context) {
    return context ? api.call("v1/explain", {subject: context}) : undefined;
  }

  /** @template T @param {Promise<T>} step @returns {Promise<Attempt<T>>} */
  static #attempt(step) {
    return step.then((value) => ({value}), (error) => ({failure: LookUp.#failure(error)}));
  }

  /** @param {string} fragment */
  static #pushUrl(fragment) {
    const url = new URL(location.href);
    url.hash = fragment;
    if (url.href !== location.href) history.pushState(null, "", url);
  }

  /** @param {Explanation} answer */
  static #summary({context, limits}) {
    return el("small", {}, literal(context),
      ` reaches ${counted(limits.length, "limit")}, as of ${utcClock(Date.now())} UTC.`);
  }

  /** @param {unknown} error */
  static #failure(error) {
    return notice("refused", `Cannot look that up: ${escapeInvisible(messageOf(error))}`);
  }
}
