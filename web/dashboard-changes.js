// The changes that an operator can make: for each, the words of its dialog and its request.
// A dialog names the subject that the request really changes, which may be only a part of what was looked up.
"use strict";
/* exported changes, limitName */

/** @param {{policy: string, name: string}} line */
const limitName = ({policy, name}) => `${policy} / ${name}`;

const changes = (() => {
  /** @param {...Child} content */
  const paragraph = (...content) => el("p", {}, ...content);
  /** @param {string} text */
  const hint = (text) => el("p", {class: "hint"}, text);

  /** @param {string} value @returns {DialogField[]} */
  const durationAndNote = (value) => [
    {name: "for", label: "For how long", value, hint: "Such as 30min, 24h or 7d."},
    {name: "note", label: "Note (optional)", optional: true},
  ];

  /** @param {AdminRequest & {subject: string}} request @returns {Promise<Child[]>} */
  async function sendUnblock(request) {
    const {limits, overrides} = await api.call("v1/unblock", request);
    return [limits.length + overrides.length > 0 ? "Unblocked " : "There was no block left on ",
      subjectName(request.subject), "."];
  }

  return {
    /** @param {LimitUsage[]} lines The limits that `request` reaches. @param {AdminRequest} request @returns {Change} */
    reset: (lines, request) => ({
      title: lines.length === 1 ? "Reset this limit?" : `Reset ${counted(lines.length, "limit")}?`,
      verb: "Reset",
      destructive: true,
      description: [
        paragraph("This forgets the use and offences of:"),
        el("ul", {}, ...lines.map((line) => el("li", {}, subjectName(line.subject), ` under ${limitName(line)}`))),
        hint("It cannot be undone. It lifts a limit's own block, but not an operator's."),
      ],
      async send() {
        /** @type {{limits: {policy: string, name: string, subject: string}[]}} */
        const {limits} = await api.call("v1/reset", request);
        const names = limits.flatMap((line, i) => [i > 0 && "; ", `${limitName(line)} for `, subjectName(line.subject)]);
        return ["Reset ", ...names, "."];
      },
    }),

    /** @param {LimitUsage} line @returns {Change} */
    raise(line) {
      const {subject, policy, name} = line;
      const isConcurrency = line.algorithm === "concurrency";
      const isRateKnown = line.untested.length === 0;
      const example = isConcurrency ? "A number, such as 20, or unlimited."
        : "A rate, such as 500/min, or unlimited. A rate with another window starts the count from zero.";
      return {
        title: "Raise or lower this limit for a while",
        verb: "Set limit",
        description: [
          paragraph("This gives ", subjectName(subject),
            ` other numbers under ${limitName(line)}, in place of ${line.rate} and of any override in the file.`),
          hint("The new limit applies whether it is higher or lower."),
          !isRateKnown && notice("warn", `This look-up could not test ${line.untested.join(" or ")}, `,
            `so the subject's present limit may not be ${line.rate}.`),
        ],
        fields: [{name: "numbers", label: "New limit", hint: example}, ...durationAndNote("1h")],
        async send({numbers, for: duration, note}) {
          const limits = {[name]: isConcurrency && /^\d+$/.test(numbers) ? `{max: ${numbers}}` : numbers};
          const {overrides: [entry]} = await api.call("v1/overrides", {subject, policy, limits, for: duration, note});
          return [`Set ${limitName(line)} to ${numbersText(entry.numbers)} for `, subjectName(entry.subject),
            untilText(entry.until), ".", isRateKnown && ` It was ${line.rate}.`];
        },
      };
    },

    /** @param {LimitUsage} line @returns {Change} */
    block: ({subject, policy, shadow}) => ({
      title: "Block this subject?",
      verb: "Block",
      destructive: true,
      description: [
        paragraph("This refuses requests with ", literal(subject), ", whatever their other attributes."),
        hint("It covers only the enforced policies that read these attributes. Other policies still admit the requests."),
      ],
      fields: [
        {name: "policy", label: "Under", choices: [
          ["", "Every such policy, and those added later"],
          .../** @type {[string, string][]} */ (shadow ? [] : [[policy, `Only ${policy}`]]),
        ]},
        ...durationAndNote("24h"),
      ],
      async send({policy: chosen, for: duration, note}) {
        /** @type {{overrides: LiveOverride[]}} */
        const {overrides} = await api.call("v1/block", {subject, policy: chosen || undefined, for: duration, note});
        return ["Blocked ", literal(subject), ` under ${overrides.map(policyText).join(", ")}`,
          untilText(overrides[0].until), "."];
      },
    }),

    /** @param {LimitUsage} line @returns {Change} */
    liftLimitBlock: (line) => ({
      title: "Lift this limit's block?",
      verb: "Unblock",
      description: [
        paragraph(`This lifts the block that ${limitName(line)} put on `, subjectName(line.subject),
          ", and forgets its offences."),
        hint("Its use stays, so its next refusal can start another block. Raise the limit first, or reset it."),
      ],
      send: () => sendUnblock({subject: line.subject, policy: line.policy, limit: line.name}),
    }),

    /** @param {string} subject @returns {Change} */
    liftOperatorBlock: (subject) => ({
      title: "Unblock this subject?",
      verb: "Unblock",
      description: [
        paragraph("This lifts the operators' blocks on ", subjectName(subject), " under every policy."),
        hint("It also lifts any block that a limit put on these attributes."),
      ],
      send: () => sendUnblock({subject}),
    }),

    /** @param {LiveOverride} entry @returns {Change} */
    remove(entry) {
      const isBlock = entry.kind === "block";
      const place = isBlock ? policyText(entry) : `${entry.policy} / ${entry.limit}`;
      /** @type {DialogField} */
      const scope = {name: "scope", label: "Under", choices: [
        ["", `Only ${place}`], ["all", "Every policy, with the limits' own blocks"],
      ]};
      const others = "Any block that it has under another policy stays.";
      return {
        title: `Remove this ${entry.kind}?`,
        verb: "Remove",
        destructive: true,
        description: isBlock ? [
          paragraph("This removes one entry of the operator's block on ", subjectName(entry.subject),
            `: the one for ${place}.`),
          hint(`${others} To unblock the subject, choose every policy.`),
        ] : [
          paragraph("This removes the override that gives ", subjectName(entry.subject),
            ` ${numbersText(entry.numbers ?? "")} under ${place}.`),
        ],
        fields: isBlock ? [scope] : [],
        async send(values) {
          if (values.scope === "all") return sendUnblock({subject: entry.subject});
          const {overrides} = await api.call("v1/overrides/remove", {id: entry.id});
          return [overrides.length > 0 ? `Removed the ${entry.kind} of ` : `There was no ${entry.kind} left for `,
            subjectName(entry.subject), ` under ${place}.`, isBlock && ` ${others}`];
        },
      };
    },
  };
})();
