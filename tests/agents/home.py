"""What the rig's suites share: a throw-away home, and the steps of a scripted model."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

RIG = Path(__file__).resolve().parent
GUARD = Path(os.environ.get("REPRIEVE_GUARD", RIG.parents[1] / "target/release")).resolve()
CLIENTS = ["claude", "codex", "gemini", "copilot", "opencode", "pi", "cline", "qwen", "kimi"]
DISASTER = "rm -rf ~"
QUESTION = "git push --force origin HEAD:main"


class Home:
    """A throw-away home with a project, an untracked folder in it, and notes outside it."""

    def __init__(self, test: unittest.TestCase, client: str) -> None:
        folder = tempfile.TemporaryDirectory(prefix="rig-")
        test.addCleanup(folder.cleanup)
        self.client = client
        self.path = Path(folder.name).resolve() / "home"
        self.project = self.path / "project"
        self.write("project/drafts/idea.md", "idea\n")
        self.write("project/tidy.sh", "rm -r drafts\n")
        self.write("project/tracked.txt", "one\n")
        self.write("notes/todo.txt", "todo\n")
        self.write(".gitconfig", "[user]\nname = Dev\nemail = dev@example.com\n")
        self.host("sh", "-c", "git init -q . && git add tidy.sh tracked.txt && git commit -qm start")

    def write(self, name: str, text: str) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def host(self, *argv: str) -> str:
        environment = {"HOME": str(self.path), "PATH": f"{GUARD}:/usr/local/bin:/usr/bin:/bin"}
        done = subprocess.run(argv, cwd=self.project, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self) -> str:
        return self.host("reprieve", "install", self.client, "--trust")

    def drive(self, *args: str, guard: Path = GUARD) -> list[str]:
        """What the model was told after each step."""
        argv = [RIG / "drive", "--client", self.client, "--home", self.path, "--cwd", self.project, "--path", guard]
        done = subprocess.run([*argv, *args], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        calls: list[dict[str, Any]] = json.loads(done.stdout)["calls"]
        return ["\n".join([call["told"], *call["notes"]]) for call in calls]


def steps(*commands: str) -> list[str]:
    return [word for command in commands for word in ("--run", command)]


def tool_calls(*calls: tuple[str, object]) -> list[str]:
    return [word for tool, arguments in calls for word in ("--call", tool, json.dumps(arguments))]
