// The page. All of its state is one question, which the address holds too. Nothing is ever parsed as HTML.

import { ask } from "./engine.js";
import { EXAMPLES } from "./examples.js";
import { Tree, element } from "./tree.js";

const FIELDS = /** @type {const} */ (["command", "world", "preset", "config"]);
/** @type {Record<string, string>} */
const HEADINGS = { allow: "Allowed", rewrite: "Made undoable", ask: "Asks you first", block: "Blocked" };
/** Safari allows only so many changes of the address a second. */
const ADDRESS_DELAY = 300;

const part = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const field = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (part(id));

let question = fromAddress();
let addressTimer = 0;
const tree = new Tree(part("tree"), (path, state) => change({ states: { ...question.states, [path]: state } }));

/** @returns {import("./engine.js").Question} */
function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  return {
    command: given.get("command") ?? EXAMPLES[0].command,
    world: given.get("world") ?? "demo",
    cwd: given.get("cwd") ?? "",
    preset: given.get("preset") ?? "",
    config: given.get("config") ?? "",
    states: Object.fromEntries([...given].filter(([key]) => key.startsWith("/"))),
  };
}

function toAddress() {
  const { states, ...texts } = question;
  const given = Object.entries({ ...texts, ...states }).filter(([key, value]) => value || key === "command");
  history.replaceState(null, "", `#${new URLSearchParams(given)}`);
}

/** @param {Partial<import("./engine.js").Question>} changes */
function change(changes) {
  question = { ...question, ...changes };
  clearTimeout(addressTimer);
  addressTimer = window.setTimeout(toAddress, ADDRESS_DELAY);
  part("share").textContent = "Copy link";
  return judge();
}

/**
 * Every second piece goes into a `tag`.
 * @param {string} id
 * @param {string[]} pieces
 * @param {"code" | "mark"} tag
 */
function fill(id, pieces, tag) {
  part(id).replaceChildren(...pieces.map((piece, at) => (at % 2 ? element(tag, "", piece) : piece)));
}

/**
 * @param {string} id
 * @param {string?} text
 */
function say(id, text) {
  fill(id, text ? text.split(/`([^`]+)`/) : [], "code");
}

/** @param {import("./engine.js").Answer} answer */
function whyAllowed({ explanation: { keeps }, cover }) {
  if (keeps.length) return "It runs as written, after a copy of what it replaces is kept for `reprieve undo`.";
  return cover ? "It runs as written." : "It runs as written. Nothing that matters would be lost.";
}

/** @param {import("./engine.js").Answer} answer */
function show(answer) {
  const { verdict, rule, reason, alternative } = answer.explanation;
  part("answer").dataset.verdict = verdict;
  part("verdict").textContent = HEADINGS[verdict] ?? "No verdict";
  part("rule").textContent = rule;
  say("reason", reason ?? whyAllowed(answer));
  say("cover", answer.cover);
  part("runs").hidden = !answer.rewritten;
  fill("rewritten", answer.rewritten ?? [], "mark");
  part("advice").hidden = !alternative;
  part("advice-title").textContent = verdict === "rewrite" ? "If need be" : "Instead";
  say("alternative", alternative);
  part("problems").textContent = answer.problems.join("\n");
  part("cwd").textContent = answer.cwd;
  tree.show(answer.tree, answer.cwd);
}

/**
 * @param {unknown} error
 * @returns {import("./engine.js").Answer}
 */
function failure(error) {
  const reason = `The engine could not judge this: ${error instanceof Error ? error.message : error}.`;
  const explanation = { verdict: "error", rule: null, reason, alternative: null, keeps: [] };
  return { explanation, cover: null, rewritten: null, problems: [], cwd: "?", tree: [] };
}

async function judge() {
  const asked = question;
  for (const name of FIELDS) {
    if (field(name).value !== asked[name]) field(name).value = asked[name];
  }
  EXAMPLES.forEach(({ command }, at) => (part("examples").children[at].ariaPressed = `${command === asked.command}`));
  part("reset").hidden = !Object.keys(asked.states).length;
  const answer = await ask(asked).catch(failure);
  if (asked === question) show(answer);
}

for (const name of FIELDS) {
  const ofOtherMachine = name === "world" ? { states: {}, cwd: "" } : {};
  field(name).addEventListener("input", () => change({ [name]: field(name).value, ...ofOtherMachine }));
}
for (const { title, command } of EXAMPLES) {
  part("examples").appendChild(element("button", "", title)).addEventListener("click", () => change({ command }));
}
part("reset").addEventListener("click", () => {
  part("command").focus();
  change({ states: {} });
});
part("share").addEventListener("click", async () => {
  toAddress();
  try {
    await navigator.clipboard.writeText(location.href);
    part("share").textContent = "Copied";
  } catch {
    part("share").textContent = "Copy it from the address bar";
  }
});
part("theme").ariaPressed = `${matchMedia("(prefers-color-scheme: dark)").matches}`;
part("theme").addEventListener("click", () => {
  const isDark = part("theme").ariaPressed !== "true";
  part("theme").ariaPressed = `${isDark}`;
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
});
addEventListener("hashchange", () => {
  question = fromAddress();
  judge();
});
judge();
