// Drives the built page in real Chromium. It needs `playground/run build`, a release build, and playwright-core on NODE_PATH.
// No command is ever run: the page and `reprieve explain --world` only judge.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const http = require("node:http");
const os = require("node:os");
const path = require("node:path");
const { after, before, test } = require("node:test");
const { gzipSync } = require("node:zlib");
const { chromium } = require("playwright-core");

const CHECKOUT = path.join(__dirname, "..");
const SITE = path.join(CHECKOUT, "target/playground-site");
const PROGRAM = process.env.REPRIEVE ?? path.join(CHECKOUT, "target/release/reprieve");
const TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml" };

let browser, server, origin, scratch;

before(async () => {
  scratch = fs.mkdtempSync(path.join(os.tmpdir(), "playground-"));
  server = http.createServer((request, reply) => {
    const file = path.join(SITE, path.basename(request.url) || "index.html");
    reply.setHeader("Content-Type", TYPES[path.extname(file)] ?? "application/octet-stream");
    fs.readFile(file, (error, content) => reply.writeHead(error ? 404 : 200).end(content));
  });
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  origin = `http://127.0.0.1:${server.address().port}`;
  browser = await chromium.launch({ executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim() });
});

after(async () => {
  await browser?.close();
  server.close();
  fs.rmSync(scratch, { recursive: true });
});

/** The test fails if the page logs an error, or asks for anything from elsewhere. */
async function open(context, address = "", options = {}) {
  const page = await browser.newPage(options);
  const faults = [];
  page.on("request", (request) => request.url().startsWith(origin) || faults.push(request.url()));
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  context.after(() => page.close().then(() => assert.deepEqual(faults, [])));
  await page.goto(`${origin}/${address}`);
  await page.waitForSelector("#answer[data-verdict]");
  return page;
}

const verdict = (page) => page.getAttribute("#answer", "data-verdict");
const fate = (page, name) => page.locator(".row", { has: page.getByText(name, { exact: true }) }).locator(".fate").first().textContent();
const addressOf = (fields) => `#${new URLSearchParams(fields)}`;

function* cases() {
  for (const table of fs.readdirSync(path.join(CHECKOUT, "vfs-tests")).filter((name) => name.endsWith(".txt"))) {
    const settings = { world: "", cwd: "", preset: "", config: "" };
    for (const line of fs.readFileSync(path.join(CHECKOUT, "vfs-tests", table), "utf8").replaceAll("⏎", "\0").split("\n")) {
      const [, first, rest] = line.replaceAll("\0", "\n").match(/^(\w+) +(.*)$/s) ?? [];
      if (first in settings) settings[first] = rest;
      else if (first) {
        const [, rule, command] = rest.match(/^(\S+) +(.*)$/s);
        yield { wanted: first, rule, question: { ...settings, world: path.parse(settings.world).name, command } };
      }
    }
  }
}

function byProgram({ world, cwd, preset, config, command }) {
  const file = path.join(scratch, "config.toml");
  fs.writeFileSync(file, config);
  const options = Object.entries({ world: `fixtures/${world}.toml`, cwd, preset, config: file }).filter(([, value]) => value);
  const args = ["explain", "--json", ...options.map(([name, value]) => `--${name}=${value}`), "-"];
  return JSON.parse(execFileSync(PROGRAM, args, { cwd: CHECKOUT, input: command, env: { HOME: scratch } }));
}

test("it gives the program's verdict on every case of vfs-tests", async (context) => {
  const page = await open(context);
  let count = 0;
  for (const { wanted, rule, question } of cases()) {
    const shown = await page.evaluate(async (address) => {
      history.replaceState(null, "", address);
      dispatchEvent(new Event("hashchange"));
      await new Promise((later) => setTimeout(later));
      const text = (id) => document.getElementById(id).textContent;
      return { verdict: document.getElementById("answer").dataset.verdict, rule: text("rule"), runs: text("rewritten") };
    }, addressOf(question));
    // The program has no way to explain a client's tool, so for those the table speaks.
    if (!question.command.startsWith("@")) {
      const own = byProgram(question);
      const runs = own.command === question.command ? shown.runs && own.command : (own.command ?? "");
      assert.deepEqual(shown, { verdict: own.verdict, rule: own.rule ?? "", runs }, question.command);
    } else if (wanted === "pass") assert.match(shown.verdict, /allow|rewrite/, question.command);
    else assert.deepEqual([shown.verdict, shown.rule || "-"], [wanted.replace("keep", "allow"), rule], question.command);
    // Chromium ignores changes of the address past 200 in ten seconds.
    if (++count % 150 === 0) await page.reload().then(() => page.waitForSelector("#answer[data-verdict]"));
  }
  assert.ok(count > 500);
  context.diagnostic(`${count} cases`);
});

test("the tree follows each keystroke, and a file's state", async (context) => {
  const page = await open(context);
  assert.deepEqual([await fate(page, "drafts/"), await fate(page, "node_modules/"), await fate(page, "dist/")], ["kept", "deleted", ""]);
  await page.fill("#command", "git clean -fdx");
  assert.deepEqual([await fate(page, "data/"), await fate(page, "dist/")], ["kept", "deleted"]);
  await page.fill("#command", "rm -rf .gi");
  assert.equal(await verdict(page), "allow");
  await page.keyboard.type("t");
  assert.equal(await verdict(page), "block");
  assert.equal(await page.locator(".row.protected .name").textContent(), ".git/");
  await page.fill("#command", "rm src/lib.py");
  assert.deepEqual([await verdict(page), await page.textContent(".row.deleted .name")], ["allow", "lib.py"]);
  for (const state of ["modified", "staged", "untracked", "ignored"]) {
    const chooser = page.getByLabel("State of ~/project/src/lib.py in git");
    await chooser.selectOption(state);
    assert.deepEqual([await verdict(page), await chooser.inputValue()], ["rewrite", state]);
  }
  await page.click("#reset");
  assert.equal(await verdict(page), "allow");
});

test("a link holds the command, the settings and the states", async (context) => {
  const page = await open(context);
  await page.fill("#command", "rm README.md # é & ü");
  await page.selectOption("#preset", "verified");
  await page.fill("#config", "[rules]\n'delete.only-copy' = 'ask'\nnonsense = 1");
  await page.getByLabel("State of ~/project/README.md in git").selectOption("modified");
  await page.click("#share");
  const other = await open(context, new URL(page.url()).hash);
  assert.equal(await verdict(other), "ask");
  assert.deepEqual([await other.inputValue("#command"), await other.inputValue("#preset")], ["rm README.md # é & ü", "verified"]);
  assert.match(await other.textContent("#problems"), /nonsense/);
});

test("what a visitor types stays text, and nonsense breaks nothing", async (context) => {
  const markup = "<img src=x onerror=alert(1)><b>x</b>";
  const page = await open(context, addressOf({ command: `rm -r drafts '${markup}'`, config: `'${markup}' = 1` }));
  for (const id of ["#rewritten", "#problems"]) assert.ok((await page.textContent(id)).includes(markup));
  assert.equal(await page.locator("main img, main b").count(), 0);
  await page.fill("#command", `${"$(".repeat(5000)}rm x`);
  assert.deepEqual([await verdict(page), await page.textContent("#rule")], ["block", "guard.failure"]);
  for (const fields of [{ world: markup }, { preset: "x" }, { "/etc/hosts": "modified" }, { "/home/dev/project/a": "x" }]) {
    const broken = await open(context, addressOf(fields));
    assert.deepEqual([await verdict(broken), await broken.inputValue("#command")], ["rewrite", "rm -rf drafts node_modules"]);
    assert.match(await broken.textContent("#notice"), /link is cut off/);
    assert.equal(await broken.locator("main img, main b").count(), 0);
  }
});

test("the keyboard reaches the command, an example and a file's state", async (context) => {
  const page = await open(context);
  const tabTo = async (selector) => {
    for (let presses = 0; !(await page.locator(selector).evaluate((it) => it === document.activeElement)); presses++) {
      assert.ok(presses < 60, selector);
      await page.keyboard.press("Tab");
    }
  };
  await tabTo("#command");
  await tabTo("#examples button:nth-child(3)");
  await page.keyboard.press("Enter");
  assert.equal(await page.inputValue("#command"), "git reset --hard");
  await tabTo("[aria-label='State of ~/project/README.md in git']");
  await page.keyboard.press("ArrowDown");
  assert.equal(await page.locator(".row.kept select:focus").inputValue(), "modified");
});

test("it fits a phone, in light and in dark", async (context) => {
  const page = await open(context, "", { viewport: { width: 340, height: 700 }, hasTouch: true, colorScheme: "dark" });
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  for (const example of await page.locator("#examples button").all()) {
    await example.tap();
    assert.notEqual(await verdict(page), "error");
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 340);
  }
  assert.equal(await background(), "rgb(16, 20, 22)");
  await page.tap("#theme");
  assert.equal(await background(), "rgb(246, 245, 241)");
});

const example = (page, name) => page.getByRole("button", { name, exact: true }).click();
const allowing = (...rules) => `[rules]\n${rules.map((rule) => `"${rule}" = "allow"\n`).join("")}`;
const NO_CHECKPOINTS = "checkpoint.enabled = false\n";

test("what a configuration lets be destroyed is marked as lost, unless a checkpoint has it", async (context) => {
  const rules = allowing("git.discard-all", "git.discard");
  const page = await open(context, addressOf({ command: "git reset --hard", config: NO_CHECKPOINTS + rules }));
  assert.equal(await fate(page, "app.py"), "lost");
  await page.fill("#config", rules);
  assert.equal(await fate(page, "app.py"), "kept");
});

test("it says what the configuration has allowed", async (context) => {
  const page = await open(context, addressOf({ config: NO_CHECKPOINTS + allowing("delete.only-copy", "git.force-push") }));
  assert.equal(await fate(page, "drafts/"), "lost");
  for (const [name, what] of [["Tidy up", /drafts.*is lost/], ["Push over main", /main.*git.force-push/]]) {
    await example(page, name);
    assert.equal(await page.textContent("#verdict"), "Allowed by your configuration");
    assert.match(await page.textContent("#reason"), what);
  }
});

test("a file that a pattern ignores can be untracked, and its neighbours stay ignored", async (context) => {
  const page = await open(context, addressOf({ command: "git clean -fdx" }));
  const state = (name) => page.getByLabel(`State of ~/project/${name} in git`);
  for (const name of ["debug.log", "build/a.o"]) {
    await state(name).selectOption("untracked", { force: true });
    assert.equal(await state(name).inputValue(), "untracked");
  }
  assert.equal(await state("build/b.o").inputValue(), "ignored");
});

test("focus and open folders stay while a file goes through its states", async (context) => {
  const page = await open(context, addressOf({ command: "ls" }));
  await page.locator("summary", { hasText: "drafts/" }).click();
  const chooser = page.getByLabel("State of ~/project/drafts/idea.md in git");
  await chooser.focus();
  for (const state of ["staged", "modified", "committed"]) {
    await page.keyboard.press("ArrowUp");
    assert.equal(await page.locator("select:focus").inputValue(), state);
    assert.ok(await chooser.isVisible());
  }
});

test("on a phone the verdict stays in sight, and the examples stay in place", async (context) => {
  const page = await open(context, "", { viewport: { width: 390, height: 720 }, hasTouch: true });
  const top = () => page.evaluate(() => document.getElementById("examples").getBoundingClientRect().top + scrollY);
  const first = await top();
  for (const button of await page.locator("#examples button").all()) {
    await button.tap();
    assert.equal(await top(), first);
  }
  for (const control of [page.locator("#preset"), page.getByLabel("State of ~/project/src/lib.py in git")]) {
    await control.scrollIntoViewIfNeeded();
    const { y, height } = await page.locator("#verdict").boundingBox();
    assert.ok(y >= 0 && y + height <= 720, `${y}`);
  }
});

test("each affected file is marked, or is said to be known only as the line runs", async (context) => {
  const page = await open(context, addressOf({ command: "git reset --hard && git clean -fd" }));
  assert.deepEqual([await fate(page, "app.py"), await fate(page, "new_feature.py")], ["kept", "kept"]);
  await page.fill("#command", "find dist -delete");
  assert.equal(await fate(page, "dist/"), "deleted");
  await page.fill("#command", "git rm docs/old.md");
  assert.match(await page.textContent("#unforeseen"), /git rm docs.old.md changes is known only as it runs/);
});

test("Back and Ctrl+Z bring back what an example replaced", async (context) => {
  const page = await open(context);
  const script = "cd src\nls\nls\nls\nls";
  await page.fill("#command", script);
  assert.equal(await page.getAttribute("#command", "rows"), "5");
  for (const undo of [() => page.goBack(), () => page.keyboard.press("Control+z")]) {
    await example(page, "Tidy up");
    await undo();
    await page.waitForFunction(() => document.getElementById("command").value.startsWith("cd"));
    assert.equal(await page.inputValue("#command"), script);
  }
});

test("a failed download can be tried again", async (context) => {
  const page = await browser.newPage();
  context.after(() => page.close());
  await page.route("**/engine.wasm", (route) => route.fulfill({ status: 502, body: "<html>" }), { times: 1 });
  await page.goto(origin);
  await page.waitForSelector("#answer[data-verdict=error]");
  assert.match(await page.textContent("#reason"), /^The engine could not be downloaded/);
  await page.click("#retry");
  await page.waitForSelector("#answer[data-verdict=rewrite]");
});

test("its words are true", async (context) => {
  const swap = '[[rule]]\nid = "uv"\nprogram = "pip"\naction = "swap"\nwith = "uv pip"\nreason = "We use uv."';
  for (const [fields, wanted, unwanted] of [
    [{ command: 'EMPTY=; rm -rf "$EMPTY"/*' }, /becomes rm -rf \/\*/, /temp root/],
    [{ command: "rm -rf src" }, /uncommitted changes/, /pycache/],
    [{ command: "aws rds delete-db-instance --db-instance-identifier shop" }, /only this machine's files/, /comes? back with/],
    [{ command: "pip install x", config: swap }, /Runs another program/, /Made undoable/],
    [{ command: "rm -rf drafts", config: '[rules]\n"delete.only-copy" = "block"' }, /Blocked/, /trash|undo/],
    [{ command: "" }, /Nothing to judge/, /Allowed/],
    [{ command: "echo 'oops" }, /Not a whole command/, /Allowed/],
    [{ command: "terraform destroy -target '`a`'" }, /`a`/, /Allowed/],
    [{ command: "sh ~/handbook/teardown.sh" }, /terraform destroy/, /Allowed/],
    [{ command: "psql shop -c 'TRUNCATE orders'" }, /first tries to keep/, /Allowed/],
    [{ command: "git push --force origin feature" }, /first tries to keep/, /Allowed/],
  ]) {
    const text = await (await open(context, addressOf(fields))).locator("#answer").innerText();
    assert.match(text, wanted);
    assert.doesNotMatch(text, unwanted);
  }
});

test("a chosen preset hides no mistake in the file, and the theme outlasts a reload", async (context) => {
  const page = await open(context, addressOf({ preset: "strict", config: 'preset = "stirct"' }));
  assert.match(await page.textContent("#problems"), /stirct/);
  await page.click("#theme");
  await page.reload();
  assert.equal(await page.getAttribute("html", "data-theme"), "dark");
});

test("the download is under 1 MB, compressed", (context) => {
  const bytes = fs.readdirSync(SITE).reduce((sum, name) => sum + gzipSync(fs.readFileSync(path.join(SITE, name))).length, 0);
  assert.ok(bytes < 1_000_000);
  context.diagnostic(`${bytes} bytes`);
});
