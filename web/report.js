// Shows the JSON of a replay, which the page holds.
"use strict";

(() => {
  /** @type {ReplayReport} */
  const report = JSON.parse(byId("data").textContent ?? "");
  const requests = report.allowed + report.refused;
  /** A chart takes its size from the page, so it is drawn last. @type {(() => unknown)[]} */
  const drawings = [];

  /** @param {string} id @param {string} title @param {string} hint @param {...Child} content */
  const card = (id, title, hint, ...content) => el("section", {class: "card", id},
    el("div", {}, el("h2", {}, title), hint && el("p", {class: "hint"}, hint)), ...content);

  /** @param {string} label @param {(canvas: HTMLCanvasElement) => unknown} draw */
  function figure(label, draw) {
    const canvas = el("canvas", {role: "img", "aria-label": label});
    drawings.push(() => draw(canvas));
    return el("div", {class: "chart"}, canvas);
  }

  /** @param {Subjects} subjects */
  const howMany = (subjects) => (subjects.exact ? "" : "over ") + counted(subjects.count, "subject");

  function summary() {
    const {subjects} = report;
    return el("dl", {class: "tiles", id: "summary"},
      tile("Requests", count(requests), `over ${span(Date.parse(report.to) - Date.parse(report.from))}`),
      tile("Allowed", count(report.allowed), `${percent(report.allowed, requests)} of requests`, "allowed"),
      tile("Refused", count(report.refused), `${percent(report.refused, requests)} of requests`, "refused"),
      tile("Subjects refused", count(subjects.count) + (subjects.exact ? "" : "+"), "at least once"));
  }

  function traffic() {
    const {start_ms: start, step_ms: step, allowed, refused} = report.timeline;
    const length = step * allowed.length;
    /** @param {number[]} counts */
    const points = (counts) => counts.map((y, i) => ({x: start + i * step, y}));
    /** @param {number} millis @param {boolean} inFull */
    function timeText(millis, inFull) {
      const text = utc(new Date(millis).toISOString()).slice(0, -4);
      if (inFull) return `${text} UTC`;
      if (length > 864e5) return length > 10 * 864e5 ? text.slice(0, -9) : text.slice(-14, -3);
      return length > 6e5 ? text.slice(-8, -3) : text.slice(-8);
    }
    const rows = points(allowed).map(({x, y}, i) => ({time: x, allowed: y, refused: refused[i]}));
    return card("timeline", "Traffic over time", `Requests in each ${span(step)}. Times are UTC.`,
      figure("Allowed and refused requests over time; the figures follow", (canvas) => timeChart(canvas, [
        {label: "Refused", tone: "refused", data: points(refused)},
        {label: "Allowed", tone: "allowed", data: points(allowed)},
      ], timeText)),
      el("details", {}, el("summary", {class: "muted"}, "As a table"), table(rows, "There were no requests.", [
        {title: "From", cell: ({time}) => timeText(time, true)},
        numberColumn("Allowed", (row) => row.allowed),
        numberColumn("Refused", (row) => row.refused),
      ])));
  }

  /**
   * @template {Tally & {shadow?: boolean}} T
   * @param {string} id @param {string} title @param {T[]} rows @param {(row: T) => Child[]} name
   */
  const tallies = (id, title, rows, name) => card(id, `By ${title.toLowerCase()}`, "", table(rows, "None was checked.", [
    {title, cell: (row) => [...name(row), row.shadow && badge("shadow", "shadow")]},
    numberColumn("Checks", (row) => row.checks),
    numberColumn("Refused", (row) => row.refused),
    {title: "Share", numeric: true, cell: ({refused, checks, shadow}) =>
      [percent(refused, checks), bar(refused, checks, shadow ? "shadow" : "refused")]},
  ]));

  /**
   * The limits that refused a subject, one a line. Where there are several, each has its count.
   * @param {RefusedSubject} subject @param {boolean} isNet The subject's count is a difference, and theirs are not.
   */
  function refusingLimits({limits, requests: refusals}, isNet) {
    const lines = limits.map(({policy, limit, refused}) => el("div", {},
      el("b", {}, policy), ` / ${limit}`, !isNet && refused < refusals && ` (${count(refused)})`));
    const failed = refusals - limits.reduce((sum, {refused}) => sum + refused, 0);
    return failed > 0 ? [...lines, el("div", {}, `A full store (${count(failed)})`)] : lines;
  }

  /**
   * @param {string} id @param {string} title @param {RefusedSubjects} subjects @param {Tone} tone
   * @param {string} unit @param {boolean} isNet
   */
  function subjectsCard(id, title, subjects, tone, unit, isNet = false) {
    const {top, exact} = subjects;
    const hint = `${howMany(subjects)}${top.length < subjects.count ? `; the first ${count(top.length)} are listed` : ""}.`;
    return card(id, title, `In all, ${hint}${exact ? "" : " The counts are estimates."}`, table(top, "Nobody to list.", [
      {title: "Subject", cell: ({subject}) => literal(subject)},
      {title: "Limit", cell: (row) => refusingLimits(row, isNet)},
      {title: unit, numeric: true, cell: (row) => [count(row.requests), bar(row.requests, top[0].requests, tone)]},
      {title: "First (UTC)", numeric: true, cell: ({first}) => el("time", {}, utc(first))},
      {title: "Last (UTC)", numeric: true, cell: ({last}) => el("time", {}, utc(last))},
    ]));
  }

  /** @param {ReportDifference} old */
  const difference = (old) => [
    card("against", "Against the old policy", "", el("dl", {class: "tiles"},
      tile("Newly refused", count(old.newly_refused.requests), "requests that it allowed", "refused"),
      tile("Freed", count(old.freed.requests), "requests that it refused", "good"),
      tile("It allowed", count(old.allowed), `now ${count(report.allowed)}`),
      tile("It refused", count(old.refused), `now ${count(report.refused)}`),
      old.undecided > 0 && tile("Undecided", count(old.undecided), "requests that it could not decide", "warn"))),
    subjectsCard("newly-refused", "Newly refused", old.newly_refused, "refused", "More refusals", true),
    subjectsCard("freed", "Freed", old.freed, "good", "Fewer refusals", true),
  ];

  /** @param {Comparison} limit @param {number} index */
  function comparison(limit, index) {
    const {wrongly_allowed: lenient, wrongly_refused: harsh} = limit.counter_error;
    const peak = "Most in one window";
    return card(`algorithms-${index}`, `${limit.policy} / ${limit.limit} under each algorithm`,
      `${limit.rate}, by itself, over ${counted(limit.checks, "check")}. The bars are the most that one subject got ` +
      `through in any one window; the dashed line is the rate's ${count(limit.count)}.`,
      el("div", {class: "pair"},
        figure(`${peak}, as in the table`, (canvas) =>
          barChart(canvas, peak, limit.results.map((row) => [words(row.algorithm), row.peak]), limit.count)),
        table(limit.results, "", [
          {title: "Algorithm", cell: ({algorithm}) =>
            [el("span", {}, words(algorithm)), algorithm === limit.algorithm && badge("in use", "allowed")]},
          numberColumn("Allowed", (row) => row.allowed),
          numberColumn("Refused", (row) => row.refused),
          numberColumn(peak, (row) => row.peak),
        ])),
      el("p", {}, `Against the exact log, the sliding counter wrongly allowed ${count(lenient)} and wrongly refused ` +
        `${count(harsh)}: ${percent(lenient + harsh, limit.checks)} of the checks.`));
  }

  const logs = () => card("logs", "Logs",
    `${counted(report.unreadable, "unreadable line")}; ${counted(report.without_request, "line")} without a request.`,
    table(report.logs, "", [
      {title: "File", cell: ({path}) => literal(path)},
      {title: "Format", cell: ({format}) => format},
      numberColumn("Lines", (log) => log.lines),
    ]),
    report.faults.length > 0 && el("h3", {}, "The first unreadable lines"),
    ...report.faults.map((fault) => notice("warn", literal(fault))));

  const notes = report.input.warnings.concat(report.notes,
    report.unreadable > 0 ? [`Left out: ${counted(report.unreadable, "unreadable line")}. See Logs, below.`] : []);
  byId("period").textContent = `${utc(report.from)} to ${utc(report.to)} UTC`;
  byId("report").append(...present([
    summary(),
    notes.length > 0 && el("ul", {class: "notice warn", id: "notes"}, ...notes.map((note) => el("li", {}, note))),
    traffic(),
    el("div", {class: "pair"},
      tallies("policies", "Policy", report.policies, ({policy}) => [el("b", {}, policy)]),
      tallies("limits", "Limit", report.limits, ({policy, limit}) => [el("b", {}, policy), ` / ${limit}`])),
    tallies("routes", "Route", report.routes, ({route}) => [route === null ? "No route" : literal(route)]),
    subjectsCard("subjects", "Subjects hit hardest", report.subjects, "refused", "Refusals"),
    report.shadow_subjects.count > 0 &&
      subjectsCard("shadow-subjects", "Shadow policies would refuse", report.shadow_subjects, "shadow", "Refusals"),
    ...report.against ? difference(report.against) : [],
    ...(report.algorithms ?? []).map(comparison),
    logs(),
  ]));
  for (const draw of drawings) draw();
})();
