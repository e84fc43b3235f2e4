// Runs tables through Grafana's own transformations. Reads {tables, ids} as JSON and writes the results.
const { readFileSync } = require("node:fs");
const { JSDOM } = require("jsdom");

const { window } = new JSDOM("", { url: "http://localhost/" });
for (const name of ["window", "document", "navigator", "localStorage"]) {
  Object.defineProperty(globalThis, name, { value: name === "window" ? window : window[name], configurable: true });
}
const grafana = require("@grafana/data");

const transformers = new Map(Object.values(grafana.standardTransformers).map((one) => [one.id, one]));
grafana.standardTransformersRegistry.setInit(() =>
  [...transformers.values()].map((one) => ({ id: one.id, name: one.id, transformation: async () => one })),
);

function frame([refId, fields]) {
  const type = (name) => (name === "Time" ? "time" : name.startsWith("Value") ? "number" : "string");
  const made = Object.entries(fields).map(([name, values]) => ({ name, values, type: type(name), config: {} }));
  return { refId, fields: made, length: fields.Time.length };
}

async function columns({ frames, transformations }) {
  const answer = grafana.transformDataFrame(transformations, Object.entries(frames).map(frame));
  const results = await new Promise((next, error) => answer.subscribe({ next, error }));
  return results.map((one) => one.fields.map((field) => [grafana.getFieldDisplayName(field, one), field.values]));
}

async function main() {
  const { tables, ids } = JSON.parse(readFileSync(0, "utf8"));
  const units = grafana.getValueFormats().flatMap((group) => group.submenu.map((unit) => unit.value));
  const answer = { tables: await Promise.all(tables.map(columns)), escaped: ids.map(grafana.escapeRegex), units };
  process.stdout.write(JSON.stringify(answer), () => process.exit());
}

main();
