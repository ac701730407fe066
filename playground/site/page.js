// The page. All of its state is one question, which the address holds too. Nothing is ever parsed as HTML.

import { DownloadError, ask } from "./engine.js";
import { EXAMPLES } from "./examples.js";
import { offerThemes } from "./theme.js";
import { Tree, element } from "./tree.js";

const FIELDS = /** @type {const} */ (["command", "world", "preset", "config"]);
/** @type {Record<string, string>} */
const HEADINGS = {
  allow: "Allowed",
  configured: "Allowed by your configuration",
  rewrite: "Made undoable",
  swap: "Runs another program",
  ask: "Asks you first",
  block: "Blocked",
  empty: "Nothing to judge yet",
  unparsed: "Not a whole command yet",
  error: "No verdict",
};
const MOST_ROWS = 14;
/** Safari allows only so many changes of the address a second. */
const ADDRESS_DELAY = 300;

const part = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const field = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (part(id));

let question = fromAddress();
let isFromAddress = true;
/** What the command box held before an example took its place. */
let replaced = /** @type {string?} */ (null);
let addressTimer = 0;
const tree = new Tree(part("tree"), (path, state) => change({ states: { ...question.states, [path]: state } }));

/** @returns {import("./engine.js").Question} */
function fromAddress(hash = location.hash) {
  const given = new URLSearchParams(hash.slice(1));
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
  isFromAddress = false;
  part("notice").textContent = "";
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
 * Backticks mark code, unless the visitor has typed some, which the text may quote.
 * @param {string} id
 * @param {string?} text
 */
function say(id, text) {
  if (question.command.includes("`")) part(id).textContent = text;
  else fill(id, text ? text.split(/`([^`]+)`/) : [], "code");
}

/** @param {import("./engine.js").Answer} answer */
function show(answer) {
  const { verdict, rule, reason, alternative, allowed_by_configuration: waived } = answer.explanation;
  const summary = answer.manner === "empty" ? "Type a command, or pick an example." : answer.summary;
  Object.assign(part("answer").dataset, { verdict, manner: answer.manner });
  part("verdict").textContent = HEADINGS[answer.manner];
  part("rule").textContent = rule;
  say("reason", reason ?? summary);
  say("waived", reason && waived.length && verdict !== "block" ? summary : null);
  say("cover", answer.manner === "unparsed" ? null : answer.cover);
  part("runs").hidden = !answer.rewritten;
  fill("rewritten", answer.rewritten ?? [], "mark");
  part("advice").hidden = !alternative;
  part("advice-title").textContent = verdict === "rewrite" ? "If need be" : "Instead";
  say("alternative", alternative);
  part("problems").textContent = answer.problems.join("\n");
  part("cwd").textContent = answer.cwd;
  const unforeseen = answer.unforeseen.flatMap((call) => ["Which files ", call, " changes is known only as it runs. "]);
  part("unforeseen").replaceChildren(...unforeseen.map((piece, at) => (at % 3 === 1 ? element("code", "", piece) : piece)));
  tree.show(answer.tree, answer.cwd);
}

/** @param {unknown} error */
function showFailure(error) {
  const isDownload = error instanceof DownloadError;
  const reason = isDownload
    ? "The engine could not be downloaded. Check your connection, and try again."
    : `The engine could not judge this: ${error instanceof Error ? error.message : error}.`;
  const explanation = { verdict: "error", rule: null, reason, alternative: null, allowed_by_configuration: [] };
  const nothing = { summary: "", cover: null, rewritten: null, problems: [], tree: [], unforeseen: [] };
  show({ explanation, manner: "error", cwd: "~/project", ...nothing });
  part("retry").hidden = !isDownload;
}

/** @param {HTMLElement} box */
function fit(box) {
  if (box instanceof HTMLTextAreaElement) box.rows = Math.min(Math.max(box.value.split("\n").length, 3), MOST_ROWS);
}

async function judge() {
  const asked = question;
  for (const name of FIELDS) {
    if (field(name).value !== asked[name]) field(name).value = asked[name];
    fit(field(name));
  }
  EXAMPLES.forEach(({ command }, at) => (part("examples").children[at].ariaPressed = `${command === asked.command}`));
  part("reset").hidden = !Object.keys(asked.states).length;
  part("retry").hidden = true;
  try {
    const answer = await ask(asked);
    if (asked === question) show(answer);
  } catch (error) {
    if (asked !== question) return;
    if (error instanceof DownloadError || !isFromAddress) return showFailure(error);
    change(fromAddress(""));
    part("notice").textContent = "That link is cut off or damaged, so this is the usual first page.";
  }
}

/**
 * Back, or Ctrl+Z, gives the visitor's own text back.
 * @param {string} command
 */
function tryExample(command) {
  replaced = question.command;
  toAddress();
  history.pushState(null, "");
  change({ command });
  toAddress();
}

for (const name of FIELDS) {
  const ofOtherMachine = name === "world" ? { states: {}, cwd: "" } : {};
  field(name).addEventListener("input", () => {
    replaced = null;
    change({ [name]: field(name).value, ...ofOtherMachine });
  });
}
for (const { title, command } of EXAMPLES) {
  part("examples").appendChild(element("button", "", title)).addEventListener("click", () => tryExample(command));
}
addEventListener("keydown", (event) => {
  if (replaced === null || event.key !== "z" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  change({ command: replaced });
  replaced = null;
});
part("retry").addEventListener("click", judge);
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
addEventListener("hashchange", () => {
  clearTimeout(addressTimer);
  question = fromAddress();
  isFromAddress = true;
  replaced = null;
  judge();
});
offerThemes(part("theme"));
judge();
