// Lays out the answer to a look-up, and decides which changes each part of it offers.
"use strict";
/* exported explanationView */

/** One notice for each blocked subject. @param {LiveOverride[]} blocks @param {ChangeButton} changeButton */
function operatorBlocks(blocks, changeButton) {
  return [...new Set(blocks.map(({subject}) => subject))].map((subject) => {
    // One block has an entry for each policy. Entries that end together and share a note are shown together.
    /** @type {Map<string, string[]>} */
    const policiesByTerms = new Map();
    for (const entry of blocks.filter((block) => block.subject === subject)) {
      const terms = untilText(entry.until) + noteText(entry.note);
      policiesByTerms.set(terms, [...policiesByTerms.get(terms) ?? [], policyText(entry)]);
    }
    const scopes = [...policiesByTerms].map(([terms, policies]) => `under ${policies.join(", ")}${terms}`);
    return el("div", {class: "notice refused block"},
      el("p", {}, "An operator has blocked ", subjectName(subject), ` ${scopes.join("; ")}.`),
      changeButton("Unblock", subject, changes.liftOperatorBlock(subject)));
  });
}

/** @param {LimitUsage} line @param {string} context @param {ChangeButton} changeButton */
function limitButtons(line, context, changeButton) {
  const [scope, isGlobal] = [limitName(line), line.subject === "global"];
  // The reset carries all the attributes, since they choose the window whose count is forgotten.
  const reset = {subject: isGlobal ? "global" : context, policy: line.policy, limit: line.name};
  return [
    line.block?.by === "limit" && changeButton("Unblock", scope, changes.liftLimitBlock(line)),
    changeButton("Raise", scope, changes.raise(line)),
    changeButton("Reset", scope, changes.reset([line], reset)),
    !isGlobal && changeButton("Block", scope, changes.block(line)),
  ];
}

/**
 * @param {Explanation} answer @param {Refusal | undefined} chosen The refusal that is shown in full above this view.
 * @param {ChangeButton} changeButton @returns {Child[]}
 */
function explanationView(answer, chosen, changeButton) {
  const {context, limits, notes, blocks} = answer;
  const others = answer.refusals.filter((refusal) => !chosen || !isSameRefusal(refusal, chosen));
  const explanation = {...answer, refusals: chosen ? [chosen, ...others] : others};
  // A global limit is everybody's, so it has buttons only if it was asked for, by name or through its refusal.
  /** @param {LimitUsage} line */
  const isChangeable = (line) => line.subject !== "global" || context === "global" || (chosen && isRefusalOf(chosen, line));
  const own = limits.filter((line) => line.subject !== "global");
  const resetAll = own.length > 1 &&
    changeButton("Reset all", counted(own.length, "limit"), changes.reset(own, {subject: context}));
  return [
    ...operatorBlocks(blocks, changeButton),
    notes.length > 0 &&
      el("ul", {id: "look-up-notes", class: "notice warn"}, ...notes.map((note) => el("li", {}, escapeInvisible(note)))),
    others.length > 0 && el("div", {id: "look-up-refusals"},
      el("h3", {}, chosen ? "Other recent refusals" : "Recent refusals"), refusalTable(others, "")),
    limits.length > 0 && el("div", {class: "row"}, el("h3", {}, "Limits now"),
      resetAll && el("div", {class: "end"}, resetAll)),
    ...limits.map((line) =>
      limitCard(line, explanation, isChangeable(line) ? limitButtons(line, context, changeButton) : [])),
  ];
}
