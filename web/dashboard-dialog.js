// The dialog that confirms a change and sends it.
"use strict";
/* exported ChangeDialog */

/** @param {DialogField} field */
function dialogField({name, label, hint, value = "", optional = false, choices}) {
  const attributes = {id: `change-${name}`, name, ...hint && {"aria-describedby": `change-${name}-hint`}};
  const control = choices
    ? el("select", attributes, ...choices.map(([choice, text]) => el("option", {value: choice}, text)))
    : el("input", {...attributes, value, autocomplete: "off", autocapitalize: "none", ...!optional && {required: ""}});
  return el("div", {class: "field"}, el("label", {for: attributes.id}, label), control,
    hint && el("small", {id: `change-${name}-hint`}, hint));
}

class ChangeDialog {
  #dialog = /** @type {HTMLDialogElement} */ (byId("change"));
  #form = /** @type {HTMLFormElement} */ (byId("change-form"));
  #confirm = byId("change-confirm");
  /** The change that the dialog shows, if it is open. @type {Change | null} */
  #shown = null;

  constructor() {
    byId("change-cancel").addEventListener("click", () => this.close());
  }

  close() {
    this.#dialog.close();
  }

  /**
   * A change that fails leaves the dialog open, with the cause. If the operator has closed it, `report` gets the cause.
   * @param {Change} change @param {(outcome: Node) => void} report
   */
  open(change, report) {
    this.#shown = change;
    byId("change-title").textContent = change.title;
    byId("change-text").replaceChildren(...present(change.description));
    byId("change-fields").replaceChildren(...(change.fields ?? []).map(dialogField));
    byId("change-error").replaceChildren();
    this.#confirm.textContent = change.verb;
    this.#confirm.className = change.destructive ? "danger" : "primary";
    let isSending = false;
    this.#form.onsubmit = async (event) => {
      event.preventDefault();
      if (isSending) return;
      isSending = true;
      await this.#send(change, report);
      isSending = false;
    };
    this.#dialog.showModal();
  }

  /** @param {Change} change @param {(outcome: Node) => void} report */
  async #send(change, report) {
    const isShown = () => this.#dialog.open && this.#shown === change;
    const values = Object.fromEntries([...new FormData(this.#form)].map(([name, value]) => [name, String(value).trim()]));
    byId("change-error").replaceChildren(el("small", {}, "Waiting for the server…"));
    try {
      const outcome = notice("good", ...await change.send(values));
      if (isShown()) this.close();
      report(outcome);
    } catch (error) {
      const failure = notice("refused", `The change was not confirmed: ${escapeInvisible(messageOf(error))}`);
      if (isShown()) byId("change-error").replaceChildren(failure);
      else report(failure);
    }
  }
}
