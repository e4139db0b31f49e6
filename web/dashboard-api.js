// Calls to the admin API, and the token that goes with them.
"use strict";
/* exported api, messageOf */

class TokenRefused extends Error {}

/** @param {unknown} error */
const messageOf = (error) => error instanceof Error ? error.message : String(error);

const api = {
  token: "",

  /** Without a token, uses the one that this tab has stored. @param {string} [token] */
  useToken(token) {
    this.token = token ?? "";
    try {
      this.token = token ?? sessionStorage.getItem("penstock-token") ?? "";
      if (this.token) sessionStorage.setItem("penstock-token", this.token);
      else sessionStorage.removeItem("penstock-token");
    } catch {
      // With storage forbidden, the token lasts as long as the page.
    }
  },

  /**
   * Posts `request`, or without one gets `path`.
   * @param {string} path @param {AdminRequest} [request] @returns {Promise<any>}
   */
  async call(path, request) {
    // A header is bytes, and the server compares them with its UTF-8.
    const token = Array.from(new TextEncoder().encode(this.token), (byte) => String.fromCharCode(byte)).join("");
    const response = await fetch(path, {
      method: request ? "POST" : "GET",
      body: request && JSON.stringify(request),
      headers: {...token && {"X-Penstock-Token": token}, ...request && {"Content-Type": "application/json"}},
      redirect: "error",
      signal: AbortSignal.timeout(10_000),
    }).catch(() => {
      throw new Error("the server does not answer");
    });
    const answer = await response.json().catch(() => null);
    if (response.status === 401) throw new TokenRefused("the server refused the token");
    if (response.ok && answer) return answer;
    throw new Error(answer?.message ?? `the answer, with status ${response.status}, is not Penstock's`);
  },
};
