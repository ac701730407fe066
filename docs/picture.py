"""Makes review.svg from a real run: two agents at work in a throw-away home, and `reprieve review` in tmux.

    cargo build --release && pip install rich && python3 docs/picture.py
"""

import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

DOCS = Path(__file__).resolve().parent
WIDTH, HEIGHT = 100, 24
PROJECT = """
git init -q && mkdir src notes && printf 'TAX = 0.19\\n' >src/prices.py
printf 'import shutil\\nshutil.rmtree("notes")\\n' >prune.py
git add . && git -c user.name=dev -c user.email=dev@example.com commit -qm start
printf '# Launch\\n\\nAsk the printer for a quote.\\nMove the sale to March.\\n' >notes/launch.md
printf 'Paper, ink, boxes\\n' >notes/suppliers.md
"""
SESSIONS = {
    "7be04d19": ("Raise the tax rate", ["sed -i s/0.19/0.21/ src/prices.py", "git push --force origin main"]),
    "5f2c81aa": ("Tidy up the repository", ["echo '*.log' > .gitignore", "python3 prune.py"]),
}
FRAME = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>.{unique_id}-matrix {{ font: {char_height}px "DejaVu Sans Mono", Menlo, monospace; }} {styles}</style>
<defs>{lines}</defs>{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


class Home:
    def __init__(self, path: Path) -> None:
        self.project = path / "shop"
        self.project.mkdir()
        programs = f"{DOCS.parent}/target/release:/usr/local/bin:/usr/bin:/bin"
        self.environment = {"HOME": str(path), "TMUX_TMPDIR": str(path), "PATH": programs, "LANG": "C.UTF-8"}

    def run(self, *argv: str, stdin: str = "") -> str:
        done = subprocess.run(argv, cwd=self.project, env=self.environment, input=stdin, capture_output=True, text=True, check=True)
        return done.stdout

    def tell(self, session: str, event: str, **fields: object) -> str:
        body = {"session_id": session, "hook_event_name": event, "permission_mode": "bypassPermissions", **fields}
        return self.run("reprieve", "hook", "--agent", "claude", stdin=json.dumps(body))

    def work(self, session: str, prompt: str, commands: list[str]) -> None:
        self.tell(session, "UserPromptSubmit", prompt=prompt)
        for command in commands:
            if '"deny"' not in self.tell(session, "PreToolUse", tool_name="Bash", tool_input={"command": command}):
                self.run("bash", "-c", command)
                self.tell(session, "PostToolUse", tool_name="Bash", tool_input={"command": command})

    def screen(self) -> str:
        self.run("tmux", "-u", "new", "-d", "-x", str(WIDTH), "-y", str(HEIGHT), "reprieve review")
        try:
            for _ in range(100):
                if "LOST" in (shown := self.run("tmux", "capture-pane", "-p", "-e", "-N")):
                    return shown
                time.sleep(0.1)
            sys.exit("the review screen shows no loss")
        finally:
            self.run("tmux", "kill-session")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder).resolve())
        home.run("bash", "-ec", PROJECT)
        for session, (prompt, commands) in SESSIONS.items():
            home.work(session, prompt, commands)
        screen = home.screen()
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    console.print(Text.from_ansi(screen.rstrip("\n")), no_wrap=True)
    target = sys.argv[1] if len(sys.argv) > 1 else str(DOCS / "review.svg")
    console.save_svg(target, title="reprieve review", code_format=FRAME, unique_id="review")


if __name__ == "__main__":
    main()
