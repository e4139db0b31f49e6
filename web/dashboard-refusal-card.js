// Shows refusals as the server recorded them: one in full, or several as a table.
"use strict";
/* exported refusalView, refusalTable */

/** @param {Refusal} refusal */
function reasonLabel({reason, blocked_on: blockedOn}) {
  return {
    limited: "over the limit", blocked: blockedOn ? "blocked by an operator" : "blocked by the limit",
    cost_too_high: "cost too high", store_unavailable: "store unavailable",
  }[reason];
}

/** @param {Refusal} refusal @returns {Child[]} */
function reasonSentence({reason, rate, capacity, used, cost, unit, blocked_on: blockedOn}) {
  /** @param {number} amount */
  const inUnits = (amount) => `${count(amount)} ${unit}`.trim();
  switch (reason) {
    case "blocked":
      return blockedOn ? ["An operator had blocked ", subjectName(blockedOn), "."]
        : [`The limit had blocked this subject for going over ${rate}.`];
    case "cost_too_high":
      return [`The request cost ${inUnits(cost)}, but at most ${count(capacity)} can fit at once. Waiting does not help.`];
    case "store_unavailable":
      return ["The store did not answer, and the policy's on_store_error refuses requests then."];
    default: {
      const usage = used === null ? `The limit of ${rate} had no room`
        : `It had used ${count(used)} of ${inUnits(capacity)}, under a limit of ${rate}`;
      return [usage, cost === 1 ? "." : `, and the request cost ${inUnits(cost)}.`];
    }
  }
}

/** @param {Refusal} refusal */
function refusalCard(refusal) {
  const {shadow, reason, context, retry_after_ms: wait} = refusal;
  const hasNumbers = reason !== "store_unavailable" && !refusal.blocked_on;
  return el("article", {class: `refusal-card ${shadow ? "shadow" : "refused"}`},
    el("header", {class: "row"}, el("h3", {}, `${shadow ? "Would be refused" : "Refused"}: ${reasonLabel(refusal)}`),
      literal(refusal.subject), shadow && badge("shadow", "shadow")),
    el("p", {class: "reason"}, ...reasonSentence(refusal)),
    refusal.degraded && reason !== "store_unavailable" &&
      el("p", {}, "The store was failing, so the instance decided without it."),
    shadow && el("p", {}, "The policy is in shadow mode, so it let the request pass."),
    el("dl", {class: "facts"},
      fact("Limit", `${refusal.policy} / ${refusal.limit}`),
      hasNumbers && fact("Numbers from", ...sourceText(refusal.source)),
      context !== null && fact("Deciding attributes", literal(context)),
      fact("Last refusal", `${utcClock(refusal.last_ms)} UTC`),
      wait !== null && fact("Wait at that time", span(wait)),
      fact("Recent refusals", count(refusal.refusals))));
}

/** The refusal that a URL names, or what became of it. @param {RefusalSearch} search @returns {Child[]} */
function refusalView({refusal, newer, problem}) {
  if (refusal) {
    return [refusalCard(refusal), refusal.context === null &&
      el("p", {class: "hint"}, "This limit is not in the policy file, so its present use cannot be looked up.")];
  }
  if (newer) {
    return [notice("warn", "A newer refusal of the same limit and subject, with other attributes, has replaced the one ",
      "that this link names. ", refusalLink(newer, "Show the newer refusal"))];
  }
  if (problem) {
    return [notice("warn", "This instance does not have the refusal that this link names, and other instances' ",
      "refusals are missing: ", literal(problem))];
  }
  return [notice("warn", "The refusal that this link names is no longer among the recent ones.")];
}

/** Each subject is a link to its refusal. @param {Refusal[]} refusals @param {string} whenEmpty */
function refusalTable(refusals, whenEmpty) {
  const most = Math.max(...refusals.map((refusal) => refusal.refusals));
  return table(refusals, whenEmpty, [
    {title: "Subject", cell: (refusal) => [refusalLink(refusal), refusal.shadow && badge("shadow", "shadow"),
      el("small", {}, `${refusal.policy} / ${refusal.limit} · ${reasonLabel(refusal)}`)]},
    {title: "Refusals", numeric: true, cell: ({refusals: times, shadow}) =>
      [count(times), bar(times, most, shadow ? "shadow" : "refused")]},
    {title: "Last (UTC)", numeric: true, cell: ({last_ms: last}) => utcClock(last)},
  ]);
}
