import js from "@eslint/js";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "write"];

export default [
  js.configs.recommended,
  {
    // Plain scripts, since the report holds them inline. They share one scope, whose names tsc checks.
    languageOptions: {sourceType: "script"},
    rules: {
      "no-undef": "off",
      eqeqeq: "error",
      strict: ["error", "global"],
      "prefer-const": ["error", {destructuring: "all"}],
      "no-var": "error",
      "no-eval": "error",
      "no-restricted-properties": ["error", ...markup.map((property) => ({property, message: "Use el()."}))],
    },
  },
];
