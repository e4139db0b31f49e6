// Rates, from the differences between the server's cumulative counters.
"use strict";
/* exported RateHistory */

class RateHistory {
  static keptMillis = 300_000;
  /** @type {Sample[]} */
  samples = [];
  /** @type {Status | null} */
  #last = null;

  /** The next status starts afresh, and the chart shows a gap. */
  interrupt() {
    this.#last = null;
  }

  /** @param {Status} status */
  add(status) {
    const last = this.#last;
    const time = status.time_ms;
    this.#last = status;
    this.samples = this.samples.filter((old) => old.time < time && old.time >= time - RateHistory.keptMillis);
    if (!last || last.started_ms !== status.started_ms || last.instance !== status.instance || last.time_ms >= time) {
      this.samples.push({time, all: null, policies: new Map()});
      return;
    }
    /** @param {number} now @param {number} then */
    const rate = (now, then = 0) => Math.max(0, now - then) * 1000 / (time - last.time_ms);
    /** @param {Counts} now @param {Counts | undefined} then @param {number} shadow */
    const rates = (now, then, shadow) =>
      ({allowed: rate(now.allowed, then?.allowed), refused: rate(now.refused, then?.refused), shadow});
    const before = new Map(last.policies.map((policy) => [policy.name, policy]));
    const policies = new Map(status.policies.map((now) => {
      const then = before.get(now.name);
      return [now.name, rates(now, then, rate(now.shadow_refused, then?.shadow_refused))];
    }));
    this.samples.push({time, all: rates(status.checks, last.checks, 0), policies});
  }

  /** @param {string} policy Empty for all checks. @param {keyof Rates} kind @returns {Point[]} */
  points(policy, kind) {
    return this.samples.map(({time, all, policies}) => ({x: time, y: (policy ? policies.get(policy) : all)?.[kind] ?? NaN}));
  }

  /** NaN until there are two readings. @param {string} policy @param {keyof Rates} kind */
  latest(policy, kind) {
    return this.points(policy, kind).at(-1)?.y ?? NaN;
  }
}
