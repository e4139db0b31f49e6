// Formatting and elements for both pages. Text enters a page only as text nodes, never as markup.
"use strict";
/* exported byId, count, counted, percent, span, utc, words, literal, badge, bar, tile, notice, table, numberColumn */

/** @param {string} id */
function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no element '${id}'`);
  return found;
}

/** @param {number} value */
const count = (value) => value.toLocaleString("en-US");

/** @param {number} value @param {string} noun */
const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Never rounds to none or all. @param {number} part @param {number} whole */
function percent(part, whole) {
  if (part === 0 || whole === 0) return "0%";
  const share = 100 * part / whole;
  if (share < 0.1) return "<0.1%";
  return share > 99.9 && share < 100 ? ">99.9%" : `${share.toFixed(1)}%`;
}

/** A length of time in its two largest units. @param {number} millis */
function span(millis) {
  const seconds = Math.max(0, Math.ceil(millis / 1000));
  const amounts = [seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60].map(Math.floor);
  const first = amounts.findIndex(Boolean);
  const parts = ["d", "h", "min", "s"].map((unit, i) => amounts[i] ? `${amounts[i]} ${unit}` : "");
  return first < 0 ? "0 s" : parts.slice(first, first + 2).join(" ").trim();
}

/** @param {string} stamp An RFC 3339 time in UTC. */
const utc = (stamp) => stamp.replace("T", " ").replace("Z", "");

/** @param {string} name */
const words = (name) => name.replaceAll("_", " ");

/** @param {Child[]} children */
const present = (children) => children.flatMap((child) => child ? [child] : []);

/**
 * @template {Element} T
 * @param {T} node @param {Record<string, string | number>} attributes @param {Child[]} children
 */
function populate(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...present(children));
  return node;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Record<string, string | number>} attributes @param {...Child} children
 */
const el = (tag, attributes, ...children) => populate(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...Child} children */
const svg = (tag, attributes, ...children) =>
  populate(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Writes the characters that would hide or reorder text as percent escapes. @param {string} text */
const escapeInvisible = (text) => text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, encodeURIComponent);

/** Shows text that came from a request. @param {string} text */
const literal = (text) => el("code", {}, escapeInvisible(text));

/** @param {string} text @param {Tone} tone */
const badge = (text, tone) => el("span", {class: `badge ${tone}`}, text);

/** @param {number} part @param {number} whole @param {Tone} tone */
function bar(part, whole, tone) {
  const width = part > 0 ? Math.min(100, Math.max(2, 100 * part / whole)) : 0;
  return svg("svg", {class: `bar ${tone}`, "aria-hidden": "true"}, svg("rect", {width: `${width}%`, height: "100%"}));
}

/** @param {string} title @param {string} value @param {string} detail @param {Tone} tone */
const tile = (title, value, detail, tone = "") => el("div", {class: "tile"},
  el("dt", {}, title), el("dd", {}, el("b", {class: tone}, value), el("small", {}, detail)));

/** @param {Tone} tone @param {...Child} content */
const notice = (tone, ...content) => el("p", {class: `notice ${tone}`}, ...content);

/**
 * @template T
 * @param {string} title @param {(row: T) => number} value
 * @returns {Column<T>}
 */
const numberColumn = (title, value) => ({title, numeric: true, cell: (row) => count(value(row))});

/**
 * @template T
 * @param {T[]} rows @param {string} whenEmpty @param {Column<T>[]} columns
 */
function table(rows, whenEmpty, columns) {
  if (rows.length === 0) return el("p", {class: "empty"}, whenEmpty);
  const kinds = columns.map((column) => column.numeric ? "number" : "");
  const heads = columns.map((column, i) => el("th", {scope: "col", class: kinds[i]}, column.title));
  const body = el("tbody", {});
  for (const row of rows) {
    body.append(el("tr", {}, ...columns.map((column, i) =>
      el("td", {class: kinds[i], "data-label": column.title}, ...[column.cell(row)].flat()))));
  }
  return el("table", {}, el("thead", {}, el("tr", {}, ...heads)), body);
}
