// VS Code's own test client for debug adapters, driven by lines of JSON: [METHOD, ARGUMENT...].
// Each is answered by one line. `event NAME` gives the oldest such event that was not yet given.
"use strict";

const process = require("node:process");
const readline = require("node:readline");
const { DebugClient } = require("@vscode/debugadapter-testsupport");

async function main() {
  const client = new DebugClient(process.argv[2], "dap", "wavetrap", {}, true);
  const events = [];
  client.defaultTimeout = 90000;
  for (const name of ["breakpoint", "exited", "initialized", "output", "stopped", "terminated"]) {
    client.on(name, (event) => events.push(event));
  }
  client.event = async (name) => {
    const find = () => events.findIndex((it) => it.event === name);
    if (find() < 0) await client.waitForEvent(name);
    return events.splice(find(), 1)[0];
  };
  client.printed = () => ({ body: events.flatMap((it) => it.body.output ?? []).join("") });
  await client.start();
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [method, ...rest] = JSON.parse(line);
    let answer;
    try {
      answer = { body: (await client[method](...rest))?.body };
    } catch (error) {
      answer = { error: error.message };
    }
    process.stdout.write(`${JSON.stringify(answer)}\n`);
  }
  process.exit();
}

main();
