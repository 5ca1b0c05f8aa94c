import js from "@eslint/js";
import hooks from "eslint-plugin-react-hooks";
import globals from "globals";
import typescript from "typescript-eslint";

const markup = "Users' text must stay text.";

export default typescript.config(
  { ignores: ["**/dist", "client/src/generated"] },
  js.configs.recommended,
  { files: ["**/*.js"], languageOptions: { globals: globals.node } },
  {
    files: ["**/*.ts", "**/*.tsx"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { project: "tsconfig.json", tsconfigRootDir: import.meta.dirname } },
    plugins: { "react-hooks": hooks },
    rules: {
      "react-hooks/rules-of-hooks": "error",
      "react-hooks/exhaustive-deps": ["error", { additionalHooks: "^(useList|useLoad|usePages|useStream)$" }],
      "@typescript-eslint/explicit-module-boundary-types": "error",
      "no-restricted-syntax": [
        "error",
        { selector: "JSXIdentifier[name=/innerHTML$/i]", message: markup },
        { selector: "Identifier[name=/^(innerHTML|outerHTML|insertAdjacentHTML)$/]", message: markup },
      ],
    },
  },
);
