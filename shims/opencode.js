// reprieve's plugin for OpenCode. `reprieve install opencode` writes this file, and `uninstall` removes it.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";

const REPRIEVE = "@REPRIEVE@";
const SHIMS = "@SHIMS@";

const withShims = (path) => (existsSync(`${SHIMS}/rm`) ? `${SHIMS}:${path}` : path);

export const Reprieve = async ({ directory }) => ({
  "shell.env": async (input, output) => {
    output.env.REPRIEVE_OPENCODE_SESSION = input.sessionID ?? "";
    output.env.REPRIEVE_OPENCODE_CALL = input.callID ?? "";
    output.env.PATH = withShims(output.env.PATH ?? process.env.PATH);
  },
  "tool.execute.after": async (input) => {
    const event = { hook_event_name: "PostToolUse", input, output: {}, cwd: directory };
    spawnSync(REPRIEVE, ["hook", "--agent", "opencode"], { input: JSON.stringify(event), timeout: 30000 });
  },
  "tool.execute.before": async (input, output) => {
    const hook = spawnSync(REPRIEVE, ["hook", "--agent", "opencode"], {
      input: JSON.stringify({ input, output, cwd: directory }),
      env: { ...process.env, PATH: withShims(process.env.PATH) },
      encoding: "utf8",
      maxBuffer: 1 << 28,
      timeout: 30000,
    });
    if (hook.status !== 0) {
      throw new Error(hook.stderr || `reprieve blocked this call, because its hook could not be run: ${hook.error}`);
    }
    const reply = hook.stdout ? JSON.parse(hook.stdout) : {};
    if (reply.deny) {
      throw new Error(reply.deny);
    }
    // OpenCode ignores a new object, so the fields are set on the one that it has.
    Object.assign(output.args, reply.args);
  },
});
