// A look-up's URL. It is all in the fragment, which browsers send to no server.
"use strict";
/* exported fragmentOf, targetOf, lookUpLink, refusalLink, isSameRefusal */

/** @param {LookUpTarget} target */
function fragmentOf({context, refusal}) {
  const fields = {subject: context, policy: refusal?.policy, limit: refusal?.limit, refused: refusal?.subject};
  // The characters that are common in subjects stay readable.
  /** @param {string} text */
  const encode = (text) => encodeURIComponent(text).replace(/%(3D|2C|3A|2F|40)/g, decodeURIComponent);
  return `#${Object.entries(fields).flatMap(([name, text]) => text ? [`${name}=${encode(text)}`] : []).join("&")}`;
}

/** @param {string} fragment @returns {LookUpTarget} */
function targetOf(fragment) {
  const fields = new URLSearchParams(fragment.slice(1));
  const [context, policy, limit, subject] = ["subject", "policy", "limit", "refused"].map((name) => fields.get(name));
  return {context: context || null, refusal: policy ? {policy, limit: limit ?? "", subject: subject ?? ""} : null};
}

/** @param {string} subject */
const lookUpLink = (subject) => el("a", {href: fragmentOf({context: subject, refusal: null})}, literal(subject));

/** @param {Refusal} refusal */
const refusalLink = (refusal) => el("a", {href: fragmentOf({context: refusal.context, refusal})}, literal(refusal.subject));

/** @param {RefusalKey} a @param {RefusalKey} b */
const isSameRefusal = (a, b) => a.policy === b.policy && a.limit === b.limit && a.subject === b.subject;
