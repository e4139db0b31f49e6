// Shows a subject's present use of one limit.
"use strict";
/* exported limitCard, isRefusalOf */

/** @param {RefusalKey} refusal @param {LimitUsage} line */
const isRefusalOf = (refusal, {policy, name, subject}) => isSameRefusal(refusal, {policy, limit: name, subject});

/** The largest cost that the limit would admit now. @param {LimitUsage} line */
function roomOf({limit, remaining = 0, overage = 0, overage_used: overageUsed = 0}) {
  if (limit === undefined || overage === "unlimited") return Infinity;
  return remaining + Math.max(0, overage - overageUsed);
}

/**
 * Whether an attribute that was not given could mean other numbers. A refusal that met these numbers with exactly these
 * attributes settles that.
 * @param {LimitUsage} line @param {Explanation} explanation
 */
function mayHaveOtherNumbers(line, {context, refusals}) {
  return line.untested.length > 0 &&
    !refusals.some((refusal) => isRefusalOf(refusal, line) && refusal.context === context && refusal.rate === line.rate);
}

/**
 * The line's badge. It is green only if nothing in the explanation says that this subject is, or may be, refused.
 * @param {LimitUsage} line @param {Explanation} explanation @returns {[string, Tone]}
 */
function limitState(line, explanation) {
  const {context, refusals, blocks} = explanation;
  const refusal = refusals.find((candidate) => isRefusalOf(candidate, line));
  const room = roomOf(line);
  if (line.block) return ["Blocked", "refused"];
  if (mayHaveOtherNumbers(line, explanation)) return [`Depends on ${line.untested.join(", ")}`, "warn"];
  if (room === 0) return ["Used up", "refused"];
  if (refusal && refusal.cost > room) return [`No room for a cost of ${count(refusal.cost)}`, "refused"];
  // That request had other attributes, so this line does not show what it met.
  if (refusal && refusal.context !== context) return ["Refused lately", "warn"];
  if (refusal) return ["Room left, but refused lately", "muted"];
  if (blocks.length > 0) return ["Room left, but blocked elsewhere", "muted"];
  if (refusals.some(({shadow}) => !shadow)) return ["Room left, but refused elsewhere", "muted"];
  if (line.untested_blocks.length > 0) return [`May be blocked by ${line.untested_blocks.join(" or ")}`, "muted"];
  return ["Has room", "good"];
}

/** @param {LimitUsage} line @param {Explanation} explanation @param {Tone} tone @returns {Child[]} */
function usageOf(line, explanation, tone) {
  const {limit, used = 0, remaining = 0, reset_after_ms: wait = 0, overage = 0, overage_used: overageUsed = 0} = line;
  const unit = line.unit && ` (${line.unit})`;
  if (limit === undefined) return [];
  if (mayHaveOtherNumbers(line, explanation)) {
    return [el("p", {}, `For a request without ${line.untested.join(" or ")}: `, el("b", {}, `${count(used)} used`), unit,
      `, and a limit of ${count(limit)}.`)];
  }
  return [bar(used, limit, tone === "refused" ? tone : "allowed"),
    el("p", {}, el("b", {}, `${count(used)} of ${count(limit)} used`), unit, `, ${count(remaining)} left`,
      overage !== 0 && `, ${count(overageUsed)} of ${overage === "unlimited" ? overage : count(overage)} overage used`,
      wait > 0 && `, more in ${span(wait)}`)];
}

/** @param {NonNullable<LimitUsage["block"]>} block */
function blockLine({by, when = "", until, offences}) {
  const cause = by === "limit" ? ["Blocked by the limit", offences ? ` after ${counted(offences, "offence")}` : ""]
    : ["Blocked by an operator on ", subjectName(when)];
  return el("p", {class: "refused"}, ...cause, untilText(until), ".");
}

/** @param {LimitUsage} line */
function untestedBlocksLine({untested_blocks: attributes}) {
  return attributes.length > 0 && el("p", {class: "hint"},
    `An operator has blocks on ${attributes.join(" and ")}, which this look-up did not give, so a request may be blocked.`);
}

/** @param {LimitUsage} line @param {Explanation} explanation @param {Child[]} buttons */
function limitCard(line, explanation, buttons) {
  const [state, tone] = limitState(line, explanation);
  const algorithm = line.limit === undefined ? "" : `, ${words(line.algorithm)}`;
  return el("article", {class: "limit-card"},
    el("header", {class: "row"}, el("h3", {}, limitName(line)), literal(line.subject),
      line.shadow && badge("shadow", "shadow"), badge(state, tone)),
    ...usageOf(line, explanation, tone),
    line.block ? blockLine(line.block) : untestedBlocksLine(line),
    el("div", {class: "row"}, el("p", {class: "hint"}, `${line.rate}${algorithm}, from `, ...sourceText(line.source)),
      buttons.some(Boolean) && el("div", {class: "row actions end"}, ...buttons)));
}
