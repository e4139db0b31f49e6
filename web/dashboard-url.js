// A look-up's URL. It is all in the fragment, which browsers send to no server.
"use strict";
/* exported fragmentOf, targetOf, lookUpLink, refusalLink, isSameRefusal */

/** @param {LookUpTarget} target */
function fragmentOf({context, key}) {
  const fields = {context, policy: key?.policy, limit: key?.limit, subject: key?.subject};
  // The characters that are common in subjects stay readable.
  /** @param {string} text */
  const encode = (text) => encodeURIComponent(text).replace(/%(3D|2C|3A|2F|40)/g, decodeURIComponent);
  return `#${Object.entries(fields).flatMap(([name, text]) => text ? [`${name}=${encode(text)}`] : []).join("&")}`;
}

/** @param {string} fragment @returns {LookUpTarget} */
function targetOf(fragment) {
  const fields = new URLSearchParams(fragment.slice(1));
  const [context, policy, limit, subject] = ["context", "policy", "limit", "subject"].map((name) => fields.get(name));
  return {context: context || null, key: policy ? {policy, limit: limit ?? "", subject: subject ?? ""} : null};
}

/** Links to a look-up whose whole context is this subject. @param {string} subject */
const lookUpLink = (subject) => el("a", {href: fragmentOf({context: subject, key: null})}, literal(subject));

/** @param {Refusal} refusal @param {Child} label */
const refusalLink = (refusal, label = literal(refusal.subject)) =>
  el("a", {href: fragmentOf({context: refusal.context, key: refusal})}, label);

/** @param {RefusalKey} a @param {RefusalKey} b */
const isSameRefusal = (a, b) => a.policy === b.policy && a.limit === b.limit && a.subject === b.subject;
