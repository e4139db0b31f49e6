// Elements and wording that the dashboard's parts share.
"use strict";
/* exported patch, fact, utcClock, untilText, noteText, subjectName, sourceText, policyText, numbersText */

/**
 * Updates the children of `holder` to match `wanted`. Only what differs changes, so a click or a selection survives.
 * Event listeners of `wanted` are not carried over.
 * @param {Element} holder @param {Child[]} wanted
 */
function patch(holder, ...wanted) {
  const nodes = present(wanted).map((child) => typeof child === "string" ? new Text(child) : child);
  while (holder.childNodes.length > nodes.length) holder.lastChild?.remove();
  nodes.forEach((node, i) => {
    const old = holder.childNodes[i];
    if (!old) {
      holder.append(node);
    } else if (old instanceof Element && node instanceof Element && old.tagName === node.tagName) {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const {name, value} of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      patch(old, ...node.childNodes);
    } else if (!old.isEqualNode(node)) {
      old.replaceWith(node);
    }
  });
}

/** One entry of a description list. @param {string} name @param {...Child} value */
const fact = (name, ...value) => el("div", {}, el("dt", {}, name), el("dd", {}, ...value));

/** The time of day in UTC, which is the page's only time zone. @param {number} millis */
const utcClock = (millis) => new Date(millis).toISOString().slice(11, 19);

/** @param {string | null | undefined} until */
const untilText = (until) => until ? `, until ${utc(until)} UTC` : "";

/** @param {string | undefined} note */
const noteText = (note) => note ? ` (${escapeInvisible(note)})` : "";

/** An override's numbers, with a concurrency limit's in the words that its card uses. @param {string} numbers */
function numbersText(numbers) {
  const max = /^\{\s*max:\s*(\d+)\s*\}$/.exec(numbers)?.[1];
  return max ? `${count(Number(max))} at once` : numbers;
}

/** @param {string} subject */
const subjectName = (subject) => subject === "global" ? el("b", {}, "everybody") : literal(subject);

/** Says what chose a limit's numbers. @param {Source} source @returns {Child[]} */
function sourceText({kind, when, until, note}) {
  const origin = {
    base: "the limit itself", file: "the file's override", live: "a live override", attribute: "the request's count_from",
  }[kind];
  // The file's condition is a clause, such as "plan is 'pro'", and a live override's is a subject.
  return [origin, when && (kind === "file" ? " where " : " on "), when && literal(when), untilText(until), noteText(note)];
}

/** Names the policy of an entry, which is `*` for the block that covers later policies. @param {LiveOverride} entry */
const policyText = ({policy}) => policy === "*" ? "policies added later" : policy;
