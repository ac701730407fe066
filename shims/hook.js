// `reprieve install` writes this file, and `reprieve uninstall` removes it.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname } from "node:path";

const REPRIEVE = "@REPRIEVE@";
const AGENT = "@AGENT@";
const SHIMS = "@SHIMS@";
const ABSENCE = "@ABSENCE@";
// Cline runs a call whose plugin has not answered in three seconds.
const PATIENCE = ["cline"].includes(AGENT) ? 2700 : 30000;

/** @param {string | undefined} path */
export const withShims = (path) => (existsSync(`${SHIMS}/rm`) ? `${SHIMS}:${dirname(SHIMS)}/tools:${path}` : path);

/**
 * Gives the hook one event. If the hook cannot answer, the reply has a `failure` to refuse a call with.
 * @param {object} event
 * @param {string | undefined} path
 * @returns {Record<string, any>}
 */
export const ask = (event, path = process.env.PATH) => {
  const hook = spawnSync(existsSync(REPRIEVE) ? REPRIEVE : "reprieve", ["hook", "--agent", AGENT], {
    input: JSON.stringify(event),
    env: { ...process.env, PATH: path },
    encoding: "utf8",
    maxBuffer: 1 << 28,
    timeout: PATIENCE,
  });
  if (hook.status === 0) {
    return hook.stdout ? JSON.parse(hook.stdout) : {};
  }
  const isMissing = hook.error && "code" in hook.error && hook.error.code === "ENOENT";
  return { failure: isMissing ? ABSENCE : hook.stderr || `reprieve blocked this call, because its hook gave no answer (${hook.error ?? hook.signal}). Try it again.` };
};
