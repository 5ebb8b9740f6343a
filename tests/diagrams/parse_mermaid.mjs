// Reads a JSON list of diagrams, and writes for each the error of Mermaid's parser, or null.
// Arguments: the node_modules folder, and the name of the Mermaid package in it.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

const [modules, name] = process.argv.slice(2);
const { JSDOM } = createRequire(import.meta.url)(resolve(modules, "jsdom"));
globalThis.window = new JSDOM("").window;
globalThis.document = window.document;
const { default: mermaid } = await import(
  pathToFileURL(join(modules, name, "dist", "mermaid.core.mjs"))
);

const errors = [];
for (const text of JSON.parse(readFileSync(0, "utf8"))) {
  errors.push(await mermaid.parse(text).then(() => null, String));
}
console.log(JSON.stringify(errors));
