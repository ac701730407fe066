// reprieve's plugin for OpenCode. `reprieve install opencode` writes this file, and `uninstall` removes it.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";

const REPRIEVE = "@REPRIEVE@";
const SHIMS = "@SHIMS@";

const withShims = (path) => (existsSync(`${SHIMS}/rm`) ? `${SHIMS}:${path}` : path);

const tell = (name, input, cwd, fields) => {
  const event = JSON.stringify({ hook_event_name: name, input, output: {}, cwd, ...fields });
  const hook = spawnSync(REPRIEVE, ["hook", "--agent", "opencode"], { input: event, encoding: "utf8", timeout: 30000 });
  return hook.status === 0 && hook.stdout ? JSON.parse(hook.stdout) : {};
};

export const Reprieve = async ({ directory }) => ({
  "shell.env": async (input, output) => {
    output.env.REPRIEVE_OPENCODE_SESSION = input.sessionID ?? "";
    output.env.REPRIEVE_OPENCODE_CALL = input.callID ?? "";
    output.env.PATH = withShims(output.env.PATH ?? process.env.PATH);
  },
  "tool.execute.after": async (input, output) => {
    const { note } = tell("PostToolUse", input, directory);
    if (note && typeof output?.output === "string") {
      output.output += `\n${note}`;
    }
  },
  "chat.message": async (input, output) => {
    const prompt = output.parts.map((part) => part.text ?? "").join(" ");
    tell("UserPromptSubmit", input, directory, { prompt });
  },
  // A tool that fails has no after hook.
  event: async ({ event: { type, properties } }) => {
    if (type === "message.part.updated" && properties.part.state?.status === "error") {
      tell("PostToolUseFailure", { sessionID: properties.part.sessionID, callID: properties.part.callID }, directory);
    } else if (type === "session.created") {
      tell("SessionStart", { sessionID: properties.info.id }, directory, { parent_session_id: properties.info.parentID });
    } else if (type === "session.idle") {
      tell("Stop", { sessionID: properties.sessionID }, directory);
    }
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
