import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  // The functions that a test hands to a page run in the browser.
  { languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
