const globals = require("globals");

module.exports = [
  require("@eslint/js").configs.recommended,
  { ignores: ["playground/site/**"], languageOptions: { globals: globals.node } },
  { files: ["playground/**"], languageOptions: { globals: globals.browser } },
];
