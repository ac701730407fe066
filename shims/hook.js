// `reprieve install` writes this file, and `reprieve uninstall` removes it.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { dirname } from "node:path";

const REPRIEVE = "@REPRIEVE@";
const AGENT = "@AGENT@";
const SHIMS = "@SHIMS@";
const TRACED = "@TRACED@";
const ABSENCE = "@ABSENCE@";
// Cline runs a call whose plugin has not answered in three seconds.
const PATIENCE = ["cline"].includes(AGENT) ? 2700 : 30000;

/** @param {string | undefined} path */
export const withShims = (path) => (existsSync(`${SHIMS}/rm`) ? `${SHIMS}:${dirname(SHIMS)}/tools:${path}` : path);

/**
 * The variables that put a session's commands under the trace, once the hook has started it.
 * @param {string} session
 * @param {Record<string, string | undefined>} env
 * @returns {Record<string, string>}
 */
export const withTrace = (session, env) => {
    const file = `${TRACED}/${session}`;
    const [library, helper] = session && existsSync(file) ? readFileSync(file, "utf8").split("\n") : [];
    if (!helper || !existsSync(library)) {
        return {};
    }
    /** @type {(name: string, part: string) => string} */
    const adding = (name, part) => [...new Set([...(env[name]?.split(":") ?? []), part])].filter(Boolean).join(":");
    return { REPRIEVE_TRACE: helper, LD_PRELOAD: adding("LD_PRELOAD", library), ASAN_OPTIONS: adding("ASAN_OPTIONS", "verify_asan_link_order=0") };
};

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
