"""Calls that do not simply run to their end, in real clients: a rewind takes what is the agent's, and no more."""

import json
import os
import sys
import unittest

from home import RIG, Home, steps, tool_calls
from mock_model import SUBAGENT_PROMPT

BY_HAND = "echo by hand >> tracked.txt; echo mine > mine.txt; rm notes.md"
# The client allows this by itself, so no person is asked.
ROUTINE = "echo 42"


def person(does: str) -> list[str]:
    launcher = f"{os.path.realpath(sys.executable)} {RIG / 'person.py'}"
    return ["--launcher", launcher, f"--env=PERSON_DOES={does}", f"--env=BY_HAND={BY_HAND}"]


class LifeCycle(unittest.TestCase):
    def home(self, client: str = "claude", settings: object = None) -> Home:
        home = Home(self, client)
        home.write("project/notes.md", "notes\n")
        home.write("project/make.py", "open('made.txt', 'w').write('made')\n")
        home.write(".claude/settings.json", json.dumps(settings or {"permissions": {"allow": ["Bash(python3 make.py)"]}}))
        home.install()
        return home

    def assert_rewind_spares_the_person(self, home: Home) -> None:
        self.assertTrue(home.has("project/made.txt"))
        [session] = json.loads(home.host("reprieve", "sessions", "--json"))
        said = home.host("sh", "-c", 'reprieve rewind --yes --session "$0" 2>&1; reprieve log --all', session["id"])
        self.assertFalse(home.has("project/made.txt"), said)
        self.assertTrue(home.has("project/mine.txt"), said)
        self.assertEqual((home.project / "tracked.txt").read_text(), "one\nby hand\n", said)

    def commands_with_changes(self, home: Home) -> list[str]:
        entries = json.loads(home.host("reprieve", "log", "--all", "--json"))
        return sorted(entry["command"] for entry in entries if entry["session"] and entry["items"])

    def test_a_declined_call_owns_nothing(self) -> None:
        for does in ("decline", "redirect"):
            for declined in ("python3 -m pytest", "python3 gen.py > tracked.txt"):
                with self.subTest(does=does, declined=declined):
                    home = self.home()
                    told = home.drive(*person(does), *steps("python3 make.py", declined, ROUTINE))
                    self.assertNotIn("reprieve", "".join(told))
                    self.assertEqual(self.commands_with_changes(home), ["python3 make.py"])
                    self.assert_rewind_spares_the_person(home)
                    self.assertFalse(home.has("project/notes.md"), "the rewind brought back what the person deleted")

    def test_a_declined_edit_does_not_own_the_same_edit_by_hand(self) -> None:
        home = self.home()
        file = {"file_path": str(home.project / "tracked.txt")}
        edit = tool_calls(("Read", file), ("Edit", {**file, "old_string": "one", "new_string": "two"}))
        home.drive(*person("decline"), *steps("python3 make.py"), *edit)
        self.assert_rewind_spares_the_person(home)

    def test_what_follows_an_interrupted_call_is_in_doubt(self) -> None:
        sandbox = {"sandbox": {"enabled": True, "enableWeakerNestedSandbox": True}}
        for settings in (None, sandbox):
            with self.subTest(settings=settings):
                home = self.home(settings=settings)
                home.write("project/slow.py", "import shutil, time\nshutil.rmtree('drafts')\nopen('started', 'w')\ntime.sleep(100)\n")
                told = home.drive(*person("interrupt"), *steps("python3 make.py", "python3 slow.py"))
                self.assertNotIn("reprieve undo", "".join(told))
                self.assertIn("drafts", home.host("reprieve", "log"))
                self.assert_rewind_spares_the_person(home)

    def test_a_subagents_call_outlives_the_main_turn(self) -> None:
        home = self.home()
        home.write("project/late.py", "import os, shutil, time\nopen('../began', 'w')\n"
                   "while not os.path.exists('../turn-over'):\n    time.sleep(0.05)\nshutil.rmtree('drafts')\nimport make\n")
        agent = {"description": "Tidy up", "prompt": SUBAGENT_PROMPT, "run_in_background": True}
        until_it_runs = steps("until [ -e ../began ]; do sleep 0.05; done")
        home.drive(*person("wait"), *tool_calls(("Agent", agent)), *until_it_runs, "--subagent-run", "python3 -B late.py")
        self.assertEqual(self.commands_with_changes(home), ["python3 -B late.py"])
        self.assertIn("drafts", home.host("reprieve", "log"))
        self.assert_rewind_spares_the_person(home)
        self.assertTrue(home.has("project/drafts/idea.md"))


if __name__ == "__main__":
    unittest.main()
