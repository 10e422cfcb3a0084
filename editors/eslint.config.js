"use strict";

const browser = ["addEventListener", "CanvasRenderingContext2D", "document", "getComputedStyle", "history", "matchMedia", "window"];
const globals = Object.fromEntries([...browser, "console", "process", "setTimeout"].map((name) => [name, "readonly"]));

module.exports = [
  require("@eslint/js").configs.recommended,
  { languageOptions: { sourceType: "commonjs" } },
  { files: ["**/page.js", "**/reader.js"], languageOptions: { globals } },
];
