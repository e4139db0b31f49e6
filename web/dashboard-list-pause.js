// Holds the lists still while the pointer or the focus is in one, so that a click lands on the row that it was aimed at.
"use strict";
/* exported ListPause */

/** All lists pause together, since one that grows would move those below it. */
class ListPause {
  #lists = [...document.querySelectorAll(".list")];
  /**
   * The list that the pointer is in, if any. CSS's :hover would tell, but it sticks after a tap on a touch screen.
   * @type {Element | null}
   */
  #underPointer = null;
  /** The newest postponed drawing of each list's owner. @type {Map<object, () => void>} */
  #postponed = new Map();

  constructor() {
    for (const list of this.#lists) {
      list.addEventListener("pointerenter", () => this.#pointAt(list));
      list.addEventListener("pointerleave", () => this.#pointAt(null));
      // During these events, the focus has not arrived yet.
      for (const name of ["focusin", "focusout"]) list.addEventListener(name, () => setTimeout(() => this.#update()));
    }
  }

  /** Draws now, or when the pause ends. @param {object} owner @param {() => void} draw */
  whenResumed(owner, draw) {
    this.#postponed.set(owner, draw);
    this.#update();
  }

  /** @param {object} owner */
  cancel(owner) {
    this.#postponed.delete(owner);
  }

  /** @param {Element | null} list */
  #pointAt(list) {
    this.#underPointer = list;
    this.#update();
  }

  #update() {
    // An empty list has nothing to aim at.
    const isPaused = this.#lists.some((list) =>
      list.querySelector("a") && (list === this.#underPointer || list.contains(document.activeElement)));
    document.body.classList.toggle("lists-paused", isPaused);
    if (isPaused) return;
    for (const draw of this.#postponed.values()) draw();
    this.#postponed.clear();
  }
}
