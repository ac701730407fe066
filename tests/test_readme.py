"""Runs the README's commands as a new user would, in a throw-away home, and compares what they print."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def without_ids(text):
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "TIME", re.sub(r"(undo|Undoing) \w{8}\b", r"\1 ID", text))


class Readme(unittest.TestCase):
    def test_its_commands_work_and_print_what_it_shows(self):
        home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for folder in (".claude", "tmp"):
            (home / folder).mkdir()
        environment = {
            "HOME": str(home), "TMPDIR": str(home / "tmp"), "CARGO_INSTALL_ROOT": str(home / ".local"),
            "CARGO_HOME": os.environ.get("CARGO_HOME", str(Path.home() / ".cargo")),
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
            "CARGO_NET_OFFLINE": "true", "PATH": f"{home}/.local/bin:{os.environ['PATH']}",
        }

        def run(script, folder):
            ran = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, text=True, check=False,
                                 stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            self.assertEqual(ran.returncode, 0, ran.stdout)
            return ran.stdout

        blocks = re.findall(r"^```(\w+)\n(.*?)^```", (CHECKOUT / "README.md").read_text(), re.MULTILINE | re.DOTALL)
        self.assertEqual([kind for kind, _ in blocks], ["sh", "console"])
        run(blocks[0][1], CHECKOUT)
        self.assertIn("reprieve", (home / ".claude/settings.json").read_text())
        lines = blocks[1][1].splitlines(keepends=True)
        printed = run("".join(line[2:] for line in lines if line.startswith("$ ")), home)
        self.assertEqual(without_ids(printed), without_ids("".join(line for line in lines if not line.startswith("$ "))))

    def test_every_link_in_the_manual_leads_somewhere(self):
        for page in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]:
            for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
                with self.subTest(page=page.name, link=f"{path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                        self.assertIn(anchor, [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings])


if __name__ == "__main__":
    unittest.main()
