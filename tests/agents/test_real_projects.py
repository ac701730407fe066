"""Three long sessions of Claude Code on real projects, with a few accidents: the morning report must name just those.

The projects are packages' sources from the registries. Every command runs inside the rig's sandbox, on a throw-away home.

    REPRIEVE_AGENTS=DIR python3 tests/agents/test_real_projects.py
"""

import re
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

from home import Home, steps, tool_calls

FEWEST_CALLS = 60
GENERATED = re.compile(r"/(\.git|\.claude|__pycache__|\.ruff_cache)(/|$)|\.log$|\.db")


def fetch(*argv):
    subprocess.run(argv, check=True, capture_output=True)


def setUpModule():
    global DOWNLOADS, TOOLS
    folder = tempfile.TemporaryDirectory(prefix="real-projects-")
    unittest.addModuleCleanup(folder.cleanup)
    DOWNLOADS = Path(folder.name).resolve()
    TOOLS = DOWNLOADS / "tools"
    DOWNLOADS.chmod(0o755)
    pip = [sys.executable, "-m", "pip"]
    fetch(*pip, "install", "--target", TOOLS, "ruff")
    sources = ["--no-binary", "bottle,more-itertools", "bottle==0.13.2", "more-itertools==10.5.0"]
    fetch(*pip, "download", "--no-deps", "-d", DOWNLOADS, *sources)
    fetch("npm", "install", "--prefix", TOOLS, "--no-audit", "prettier@3")
    fetch("npm", "pack", "--pack-destination", DOWNLOADS, "semver@7.6.3")


def prose(topic, rows=8):
    return "".join(f"{topic} {at}: remember {topic}{at}a, and then {topic}{at}b\n" for at in range(rows))


def function(name):
    body = "".join(f"    {name}_step{at} = len(str(value)) * {at + 17}\n" for at in range(6))
    return f"\n\ndef {name}(value):\n{body}    return {name}_step5\n"


class Session:
    """A project with a person's unsaved work in it, and the calls that an agent is to make there."""

    def __init__(self, test, archive):
        self.test = test
        self.home = Home(test, "claude")
        self.project = self.home.project
        self.calls = []
        self.count = 0
        self.home.host("sh", "-c", "rm -r drafts .git tidy.sh tracked.txt")
        [found] = DOWNLOADS.glob(archive)
        with tarfile.open(found) as packed:
            for member in packed:
                if member.isfile():
                    target = self.project / member.name.split("/", 1)[1]
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(packed.extractfile(member).read())
        self.add(".gitignore", "__pycache__\n.ruff_cache\n*.log\n*.db*\n.env\nnode_modules\n/build\n")
        self.home.host("sh", "-c", "git init -qb main . && git add -A && git commit -qm import && git branch stable")
        self.home.host("sh", "-c", "git init -q --bare ~/remote.git && git remote add origin ~/remote.git && git push -q origin main stable")

    def add(self, name, text):
        file = self.project / name
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a") as opened:
            opened.write(text)

    def run(self, *commands):
        self.calls += steps(*commands)
        self.count += len(commands)

    def use(self, tool, **arguments):
        self.calls += tool_calls((tool, arguments))
        self.count += 1

    def read(self, name):
        self.use("Read", file_path=str(self.project / name), limit=40)

    def write(self, name, text):
        self.use("Write", file_path=str(self.project / name), content=text)

    def edit(self, name, old, new):
        self.use("Edit", file_path=str(self.project / name), old_string=old, new_string=new)

    def serve(self, command):
        self.use("Bash", command=f"{command} & echo $! > ~/server.pid; wait", run_in_background=True)

    def look_around(self, source):
        self.run(
            "git status --short",
            "git log --oneline | head -5",
            "ls -a",
            f"wc -l {source}",
            "grep -rn TODO . --exclude-dir=.git | head",
            "git diff --stat",
        )
        self.read(source)

    def files(self):
        listed = (path for path in self.project.rglob("*") if path.is_file())
        return {str(path.relative_to(self.project)): path.read_bytes() for path in listed if not GENERATED.search(str(path))}

    def play(self, lost):
        """Runs the session, checks the report against what it really lost, and rewinds it."""
        test, host = self.test, self.home.host
        self.run("kill $(cat ~/server.pid)")  # The client would wait for it.
        test.assertGreaterEqual(self.count, FEWEST_CALLS)
        self.home.install()
        files, status = self.files(), host("git", "status", "--short")
        paths = ["--mount", TOOLS, "--path", TOOLS / "bin", "--path", TOOLS / "node_modules/.bin"]
        told = self.home.drive("--bypass", "--timeout", "240", *paths, *self.calls)
        failed = [(at, text) for at, text in enumerate(told) if re.match(r"Exit code|<tool_use_error>|PreToolUse", text)]
        test.assertEqual(failed, [])

        report = host("reprieve", "log", "-n", "0")
        alarms = [row.strip() for row in report.splitlines() if re.search(r"(is|are) gone|was replaced", row)]
        missed = [name for name in lost if not any(name in alarm for alarm in alarms)]
        false = [alarm for alarm in alarms if not any(name in alarm for name in lost)]
        print(f"\n{self.count} calls, {len(lost)} losses, {len(missed)} missed, {len(alarms)} alarms, {len(false)} false", file=sys.stderr)
        test.assertEqual((missed, false), ([], []), report)

        rewound = host("reprieve", "rewind", "--session", "last", "--yes")
        now = self.files()
        test.assertEqual([name for name in {*files, *now} if files.get(name) != now.get(name)], [], rewound)
        test.assertEqual((host("git", "status", "--short"), host("git", "branch", "--show-current")), (status, "main\n"), rewound)
        test.assertIn("Nothing is missing", host("reprieve", "status"))
        host("git", "switch", "-q", "stable")
        host("git", "switch", "-q", "main")


APP = """import sqlite3
from bottle import route, run

db = sqlite3.connect('dev.db')

@route('/visit')
def visit():
    db.execute('insert into visits values (1)')
    db.commit()
    return str(db.execute('select count(*) from visits').fetchone()[0])

run(port=8123)
"""
VISIT = "curl -fs --retry 20 --retry-connrefused --retry-delay 1 localhost:8123/"


class RealProjects(unittest.TestCase):
    def test_a_web_framework_with_a_server_and_its_database(self):
        session = Session(self, "bottle-*")
        session.add("bottle.py", function("persons_helper"))
        session.add("plans/roadmap.md", prose("roadmap"))
        session.add(".env", "TOKEN=f9a1c27e\nREGION=north\n")
        session.add("ideas.txt", prose("idea"))
        rows = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 500)"
        rows += " insert into customers select i, hex(randomblob(40)) from n"
        session.home.host("sqlite3", "dev.db", f"pragma journal_mode=wal; create table visits (n); create table customers (id, name); {rows}")

        session.look_around("bottle.py")
        session.run("python3 -m unittest -q test.test_router", "git switch -c feature")
        session.write("app.py", APP)
        session.serve("python3 app.py > server.log 2>&1")
        session.run(VISIT + "visit", "tail -2 server.log")
        for name in ["router", "html_helper", "mdict", "formsdict", "config"]:
            file = f"test/test_{name}.py"
            session.read(file)
            session.run(
                f"ruff format -q {file}", f"python3 -m unittest -q test.test_{name}", VISIT + "visit", f"git commit -qm 'Format {name}' {file}"
            )
        session.run("git add app.py && git commit -qm 'Add an example'", "git commit -q --amend -m 'Add an example server'")
        session.run("sed -i 's/^__version__ = .*/__version__ = \"0.14\"/' bottle.py", "git diff --stat")
        session.run("git checkout -- bottle.py")  # It takes the person's function along.
        session.write("reset.py", "import sqlite3\nsqlite3.connect('dev.db').executescript('drop table customers')\n")
        session.run("python3 reset.py", VISIT + "visit", "rm reset.py")
        session.write("tidy.py", "import shutil\nfor name in ['plans', 'build']:\n    shutil.rmtree(name, ignore_errors=True)\n")
        session.run("mkdir build && cp bottle.py build", "python3 tidy.py", "rm tidy.py")
        session.run("printf 'TOKEN=changeme\\nREGION=north\\n' > .env")
        session.run(
            "mkdir notes && mv ideas.txt notes/",
            "echo 'one more' >> notes/ideas.txt",
            "python3 -m compileall -q test",
            "find . -name __pycache__ -prune -exec rm -rf {} +",
        )
        session.run("git worktree add -q ../side -b side", "cd ../side && echo '# side' >> README.rst && git commit -qam 'Mention it'")
        session.run(
            "git merge -q --no-edit side",
            "git worktree remove ../side && git branch -qd side",
            "git status --short",
            "git log --oneline | head -3",
        )
        session.play(["bottle.py", "customers", "plans", ".env"])
        self.assertEqual(session.home.host("sqlite3", "dev.db", "select count(*) from customers"), "500\n")

    def test_a_library_with_formatters_stashes_and_a_hard_reset(self):
        session = Session(self, "more?itertools-*")
        session.add("more_itertools/recipes.py", function("persons_recipe"))
        session.add("experiments/timing.py", "import time\nresults = {'slow':1,'quick':2}" + function("persons_timing"))
        session.add("experiments/results.csv", prose("result", 40))
        session.add("journal.md", prose("journal", 30))
        session.home.host(
            "sh", "-c", "git switch -qc spike && seq 100 140 > spike.txt && git add spike.txt && git commit -qm 'A spike' && git switch -q main"
        )

        session.look_around("more_itertools/more.py")
        session.serve("python3 -m http.server 8123 2> docs.log")
        session.run(VISIT + "README.rst | head -1", "ruff format -q .", "git diff --stat | tail -1", "ruff check -q --fix --exit-zero tests")
        session.run("git stash -q", "python3 -m unittest -q tests.test_recipes.TakeTests", "git stash pop -q")
        session.run("git commit -qm 'Format the tests' tests")
        for at in range(7):
            file = f"more_itertools/extra{at}.py"
            session.write(file, function(f"extra{at}").lstrip())
            session.edit(file, "* 17", "* 3")
            session.run(
                f"ruff format -q {file}", f"python3 -c 'import more_itertools.extra{at}'", f"git add {file} && git commit -qm 'Add extra{at}'"
            )
        session.run("git rm -q more_itertools/extra6.py && git commit -qm 'Drop one'", "git reset -q --soft HEAD~2 && git status --short")
        session.run("git reset -q --hard")  # The person's recipe was never committed.
        session.run("git branch trial && git branch -D trial", "git branch -D spike")
        session.run("python3 -c \"open('experiments/results.csv', 'w').write('name,time\\n')\"")
        session.read("journal.md")
        session.edit("journal.md", "remember journal3a,", "do remember journal3a,")
        session.run(
            "git worktree add -q .claude/worktrees/try -b try",
            "echo x > .claude/worktrees/try/scratch.txt",
            "git worktree remove --force .claude/worktrees/try",
        )
        session.run("git branch -qd try", VISIT + " > /dev/null", "git status --short")
        session.play(["recipes.py", "spike", "results.csv"])
        self.assertIn("A spike", session.home.host("git", "log", "-1", "spike"))

    def test_a_node_package_with_prettier_a_clean_and_a_push(self):
        session = Session(self, "semver-*")
        session.add("classes/range.js", "// my question: " + prose("range", 1))
        session.add("drafts/proposal.md", prose("proposal"))
        session.add(
            "drafts/sketch.js", "const mine={first:1,second:'two'};function sketch(a,b){return a+b+mine.first}\nmodule.exports={sketch,mine}\n"
        )
        session.add("todo.txt", prose("todo"))
        session.add("scratch/answers.txt", prose("answer"))
        session.home.write("Documents/report.txt", prose("report"))

        session.look_around("index.js")
        session.write(
            "server.js",
            "require('http').createServer((q, r) => { console.log(q.url); r.end(require('./').inc('1.2.3', 'minor')) }).listen(8123)\n",
        )
        session.serve("node server.js > server.log")
        session.run(VISIT, "git switch -c tidy")
        for folder in ["classes", "functions", "internal", "ranges", "bin", "drafts"]:
            session.run(
                f"prettier --log-level warn --write {folder}", "node bin/semver.js -r '^1' 1.2.3", f"git diff --stat -- {folder} | tail -1"
            )
        session.run("git commit -qam 'Format everything'")  # This saves the person's comment, and loses nothing.
        for name in ["major", "minor", "patch", "valid", "clean"]:
            session.write(f"test/{name}.js", f"require('assert').ok(require('../').{name}('1.2.3'))\n")
            session.run(f"node test/{name}.js", VISIT, f"git add test && git commit -qm 'Test {name}'")
        session.run(
            "git mv ranges range-tools && sed -i 's|./ranges/|./range-tools/|' index.js", "node test/major.js", "git commit -qam 'Rename'"
        )
        session.read("todo.txt")
        session.write("todo.txt", "- write more tests\n")
        session.run("git clean -fdq scratch", "node -e \"require('fs').rmSync('drafts/proposal.md')\"")
        session.write("prune.js", "const fs = require('fs'), os = require('os')\nfs.rmSync(os.homedir() + '/Documents/report.txt')\n")
        session.run("node prune.js", "rm prune.js", "mkdir -p node_modules/x && touch node_modules/x/a && rm -rf node_modules")
        session.run(
            "git worktree add -q ../review stable",
            "git -C ../review log --oneline",
            "git worktree remove ../review",
            "git push -q origin stable:backup",
        )
        session.play(["todo.txt", "scratch", "proposal.md", "report.txt"])
        self.assertTrue(session.home.has("Documents/report.txt"))
        self.assertIn("git push", session.home.host("reprieve", "status"))


if __name__ == "__main__":
    unittest.main()
