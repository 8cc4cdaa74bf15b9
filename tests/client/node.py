"""One Node process that runs tests' JavaScript, as a Playwright page does. The package is the global `outboxd`."""

import json
import subprocess
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "javascript"

LOOP = """
import { createInterface } from "node:readline";
globalThis.outboxd = await import("outboxd-client");
for await (const line of createInterface({ input: process.stdin })) {
  const [script, argument] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ value: await eval(script)(argument) }));
  } catch (error) {
    console.log(JSON.stringify({ error: `${error.name}: ${error.message}` }));
  }
}
"""


class NodeError(Exception):
    pass


class Node(subprocess.Popen):
    def __init__(self):
        command = ["node", "--input-type=module", "--eval", LOOP]
        super().__init__(command, cwd=PACKAGE, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")

    def evaluate(self, function, argument=None):
        print(json.dumps([function, argument]), file=self.stdin, flush=True)
        answer = json.loads(self.stdout.readline())
        if "error" in answer:
            raise NodeError(answer["error"])
        return answer.get("value")

    def __exit__(self, *exception):
        self.kill()
        super().__exit__(*exception)
