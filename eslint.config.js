import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["proxy/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
  {
    // One step a line.
    rules: {
      curly: "error",
      eqeqeq: "error",
      "no-multi-assign": "error",
      "no-nested-ternary": "error",
      "no-return-assign": ["error", "always"],
      "no-sequences": ["error", { allowInParentheses: false }],
      "no-unused-expressions": "error",
      "prefer-const": "error",
    },
  },
];
