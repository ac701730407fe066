// The engine, as WebAssembly. playground/src/answer.rs is the other side of these types.

/**
 * @typedef {{command: string, world: string, cwd: string, preset: string, config: string, states: Record<string, string>}} Question
 * @typedef {{path: string, shown: string, folder: boolean, link: string?, git: string?, changeable: boolean, fate: string?, why: string?}} Row
 * @typedef {{verdict: string, rule: string?, reason: string?, alternative: string?, allowed_by_configuration: string[]}} Explanation
 * @typedef {{explanation: Explanation, manner: string, summary: string, cover: string?, rewritten: string[]?, problems: string[],
 *   cwd: string, tree: Row[], unforeseen: string[]}} Answer
 * @typedef {{memory: WebAssembly.Memory, buffer(length: number): number, ask(): number}} Exports
 */

/** @type {Promise<WebAssembly.Module> | undefined} */
let compiled;
/** @type {Exports | undefined} */
let idle;

export class DownloadError extends Error {}

async function download() {
  try {
    return await WebAssembly.compile(await (await fetch("engine.wasm")).arrayBuffer());
  } catch {
    compiled = undefined;
    throw new DownloadError();
  }
}

/**
 * @param {Question} question
 * @returns {Promise<Answer>}
 */
export async function ask(question) {
  const engine = idle ?? /** @type {Exports} */ ((await WebAssembly.instantiate(await (compiled ??= download()))).exports);
  // One that fails halfway is not used again.
  idle = undefined;
  const view = (/** @type {number} */ length) => {
    const start = engine.buffer(length);
    return new Uint8Array(engine.memory.buffer, start, length);
  };
  const bytes = new TextEncoder().encode(JSON.stringify(question));
  view(bytes.length).set(bytes);
  const answer = JSON.parse(new TextDecoder().decode(view(engine.ask())));
  idle = engine;
  if (answer.error) throw new Error(answer.error);
  return answer;
}
