// Runs a command in a sandbox from Node, and reads the report.
//
//     node examples/run.mjs touch file

import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/**
 * @param {string[]} flags
 * @param {string[]} command
 * @returns {{ outcome: string, exitCode: number, denials: { access: string, path: string }[] }}
 */
function run(flags, command) {
  const directory = mkdtempSync(join(tmpdir(), "report-"));
  try {
    const file = join(directory, "report.json");
    const { error } = spawnSync("sandbox-run", [...flags, "--report", file, "--", ...command], { stdio: "inherit" });
    if (error) throw error;
    return JSON.parse(readFileSync(file, "utf8"));
  } finally {
    rmSync(directory, { recursive: true });
  }
}

const report = run(["--policy", "review", "--timeout", "10m", "--trace", "--quiet"], process.argv.slice(2));
if (report.outcome === "not-started") {
  console.error("the command never ran");
  process.exit(1);
}
console.log(`${report.outcome} with status ${report.exitCode}`);
for (const denial of report.denials) console.log(`denied: ${denial.access} ${denial.path}`);
