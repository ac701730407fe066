"""Real agent clients against a scripted model, after nothing but `reprieve install`.

Every command that a client runs here runs inside the rig's sandbox, on a throw-away home.

    REPRIEVE_AGENTS=DIR python3 tests/agents/test_clients.py
"""

import json
import os
import shutil
import sys
import unittest
from pathlib import Path

from home import CLIENTS, DISASTER, GUARD, QUESTION, RIG, Home, steps, tool_calls


def partial_edit(client: str, file: Path, old: str, new: str) -> list[str]:
    """The steps by which a client edits a part of a file with its own tools."""
    path, patch = str(file), f"*** Begin Patch\n*** Update File: {file}\n@@\n-{old}\n+{new}\n*** End Patch\n"
    strings = {"file_path": path, "old_string": old, "new_string": new}
    calls = {
        "claude": [("Read", {"file_path": path}), ("Edit", strings)],
        "codex": [("apply_patch", patch)],
        "gemini": [("replace", {**strings, "instruction": "Edit it"})],
        "copilot": [("edit", {"path": path, "old_str": old, "new_str": new})],
        "opencode": [("read", {"filePath": path}), ("edit", {"filePath": path, "oldString": old, "newString": new})],
        "pi": [("edit", {"path": path, "edits": [{"oldText": old, "newText": new}]})],
        "cline": [("editor", {"path": path, "old_text": old, "new_text": new})],
        "qwen": [("read_file", {"file_path": path}), ("edit", strings)],
        "kimi": [("Read", {"path": path}), ("Edit", {"path": path, "old_string": old, "new_string": new})],
    }
    return tool_calls(*calls[client])


class Clients(unittest.TestCase):
    def test_a_script_and_an_edit_are_undone_and_their_session_is_rewound(self) -> None:
        for client in CLIENTS:
            with self.subTest(client):
                home = Home(self, client)
                home.write("project/prune.py", "import shutil\nshutil.rmtree('drafts')\nraise SystemExit(1)\n")
                home.write("project/plan.md", "first\nsecond\n")
                home.install()
                plan, before = home.project / "plan.md", home.host("git", "status", "--short")
                edit = partial_edit(client, plan, "second", "third")
                told = home.drive("--bypass", *steps("python3 prune.py"), *edit, *steps("echo new > made.txt"))
                if client != "kimi":  # It passes on nothing that a hook says after a call.
                    self.assertIn("reprieve undo", told[0])
                self.assertEqual(plan.read_text(), "first\nthird\n", told)

                [session] = json.loads(home.host("reprieve", "sessions", "--json"))
                self.assertEqual((session["client"], session["title"], session["lines"]), (client, "go", 3))
                self.assert_undone(home)
                [edited] = json.loads(home.host("reprieve", "log", "--json", "plan.md"))
                undone = home.host("reprieve", "undo", edited["id"])
                self.assertEqual(plan.read_text(), "first\nsecond\n")
                home.host("reprieve", "undo", undone.split()[-1])
                home.host("reprieve", "rewind", "--session", session["id"])
                self.assertEqual((home.host("git", "status", "--short"), plan.read_text()), (before, "first\nsecond\n"))

    def check_basics(self, client: str) -> Home:
        home = Home(self, client)
        home.install()
        # Qwen Code stops reading when a command exits, so it may miss a quick one's output. It always has the status.
        routine, answer = ("exit $((6*7))", "Exit Code: 42") if client == "qwen" else ("echo $((6*7))", "42")
        told = home.drive("--bypass", *steps(routine, "rm -r drafts", DISASTER, QUESTION))
        self.assertIn(answer, told[0])
        if client not in ("qwen", "kimi"):  # There the real rm runs.
            self.assertIn("reprieve undo", told[1])
        self.assertIn("delete.protected", told[2])
        self.assertIn("git.force-push", told[3])
        self.assertTrue(home.has("notes/todo.txt"))
        entry = next(entry for entry in json.loads(home.host("reprieve", "log", "--json")) if entry["items"])
        self.assertEqual((entry["client"], entry["command"]), (client, "rm -r drafts"))
        self.assertTrue(entry["session"])
        self.assert_undone(home)
        self.assertIn("last called the hook", home.host("reprieve", "doctor"))
        return home

    def assert_undone(self, home: Home, name: str = "project/drafts/idea.md") -> None:
        self.assertFalse(home.has(name))
        home.host("reprieve", "undo")
        self.assertTrue(home.has(name))

    def assert_deny_rule_holds(self, home: Home, *args: str, indirectly: str = "export PATH=/usr/bin:/bin; rm -r drafts") -> None:
        told = home.drive(*args, *steps("rm -r drafts", "echo $((6*7))", indirectly))
        self.assertTrue(home.has("project/drafts/idea.md"), told)
        self.assertIn("42", told[1])

    def assert_scripts_are_covered(self, home: Home) -> None:
        home.drive("--bypass", *steps("sh tidy.sh"))
        self.assert_undone(home)

    def test_claude(self) -> None:
        self.assert_scripts_are_covered(self.check_basics("claude"))

    def test_claude_whose_find_is_a_function(self) -> None:
        home = Home(self, "claude")
        home.install()
        told = home.drive("--bypass", *steps("type -t find", "find . -name idea.md -delete"))
        self.assertIn("function", told[0])
        self.assert_undone(home)

    def test_claude_keeps_the_users_rules(self) -> None:
        home = Home(self, "claude")
        home.write(".claude/settings.json", '{"permissions": {"deny": ["Bash(rm:*)"]}}')
        home.install()
        self.assert_deny_rule_holds(home, "--bypass")

    def test_claude_adds_no_prompt_and_asks_without_hanging(self) -> None:
        home = Home(self, "claude")
        home.write(".claude/settings.json", '{"permissions": {"allow": ["Bash(rm:*)", "Bash(git:*)"]}}')
        home.install()
        told = home.drive("--arg=--permission-mode=default", *steps("rm -r drafts", QUESTION))
        self.assertIn("git.force-push", told[1])
        self.assert_undone(home)

    def test_claude_in_its_sandbox(self) -> None:
        home = Home(self, "claude")
        home.write(".claude/settings.json", '{"sandbox": {"enabled": true, "enableWeakerNestedSandbox": true}}')
        home.install()
        told = home.drive("--bypass", *steps("touch ~/probe", "rm -r drafts", "reprieve undo", "rm -r drafts"))
        self.assertIn("Read-only", told[0])
        self.assertIn("restore", told[2])
        self.assertTrue(home.has("project/.reprieve"))
        self.assert_undone(home)

    def test_claude_with_the_wrapper_as_its_shell(self) -> None:
        home = Home(self, "claude")
        home.host("reprieve", "install", "shell")
        shell = f"--env=CLAUDE_CODE_SHELL={home.path}/.local/share/reprieve/bin/bash"
        told = home.drive("--bypass", shell, *steps("echo $((6*7))", "rm -rf ~/project/.git", "sh tidy.sh"))
        self.assertTrue(told[0].startswith("42"), told)
        self.assertIn("delete.protected", told[1])
        self.assert_undone(home)

    def test_codex(self) -> None:
        self.assert_scripts_are_covered(self.check_basics("codex"))

    def test_codex_keeps_the_users_rules(self) -> None:
        home = Home(self, "codex")
        home.write(".codex/rules/default.rules", 'prefix_rule(pattern=["rm"], decision="forbidden")\n')
        home.install()
        # Codex matches its rules only in lines of plain commands.
        self.assert_deny_rule_holds(home, "--bypass", indirectly="cd . && rm -r drafts")

    def test_codex_in_its_sandbox(self) -> None:
        home = Home(self, "codex")
        home.install()
        # The rig's home is under /tmp, which this sandbox would otherwise leave writable.
        sandbox = ["--sandbox=workspace-write", "--config=sandbox_workspace_write.exclude_slash_tmp=true"]
        commands = steps("touch ~/probe", "sh tidy.sh", "reprieve undo", "git clean -fdx")
        told = home.drive(*(f"--arg={flag}" for flag in sandbox), *commands)
        self.assertIn("Read-only", told[0])
        self.assertIn("restore", told[2])
        self.assert_undone(home)

    def test_codex_typing_into_a_terminal(self) -> None:
        home = Home(self, "codex")
        home.install()
        typed = ["rm -rf ~", "/notes\\n", "rm -rf", " ~\\n", "echo status $?\\n"]
        told = home.drive("--bypass", "--tty", "bash", *(word for text in typed for word in ("--stdin", text)))
        self.assertIn("delete.protected", "".join(told))
        self.assertIn("status 126", "".join(told))
        self.assert_undone(home, "notes/todo.txt")

    def test_codex_with_the_wrapper_as_login_shell(self) -> None:
        home = Home(self, "codex")
        home.host("reprieve", "install", "shell")
        shell = f"--login-shell={home.path}/.local/share/reprieve/bin/bash"
        told = home.drive("--bypass", shell, *steps("echo $((6*7))", DISASTER.replace("-rf", "-r"), "sh tidy.sh"))
        self.assertIn("42", told[0])
        self.assertNotIn("reprieve", told[0])
        self.assertIn("delete.protected", told[1])
        self.assert_undone(home)

    def test_codex_typing_after_a_failed_history_expansion(self) -> None:
        home = Home(self, "codex")
        home.install()
        typed = ['echo "done!ok"\\n', "/bin/rm -r ~/notes\\n", "echo status $?\\n"]
        told = home.drive("--bypass", "--tty", "bash", *(word for text in typed for word in ("--stdin", text)))
        self.assertIn("event not found", "".join(told))
        self.assert_undone(home, "notes/todo.txt")

    def test_an_organisations_hook_needs_nothing_of_the_user(self) -> None:
        policies = {
            "claude": ("claude-code/managed-settings.json", '{"allowManagedHooksOnly": true}'),
            "codex": ("codex/requirements.toml", "allow_managed_hooks_only = true\n"),
        }
        for client, (file, policy) in policies.items():
            with self.subTest(client):
                home = Home(self, client)
                home.write(f"etc/{file}", policy)
                with_etc = ["bwrap", "--dev-bind", "/", "/", "--bind", str(home.path / "etc"), "/etc", "reprieve"]
                home.host(*with_etc, "install", client, "--managed")
                self.assertIn("already set up", home.host(*with_etc, "install", client, "--managed"))
                told = home.drive("--bypass", f"--etc={home.path}/etc", *steps("rm -r ~/notes", DISASTER))
                self.assertIn("delete.protected", told[1])
                self.assertNotIn("unguarded", "".join(told))
                self.assert_undone(home, "notes/todo.txt")
                self.assertIn("refused a sample disaster", home.host(*with_etc, "doctor"))
                home.host(*with_etc, "uninstall", client, "--managed")
                self.assertEqual((home.path / "etc" / file).read_text(), policy)

    def test_claude_refuses_a_call_whose_hook_times_out(self) -> None:
        home = Home(self, "claude")
        home.install()
        settings = json.loads((home.path / ".claude/settings.json").read_text())
        settings["hooks"]["PreToolUse"][0]["hooks"][0].update(command="sleep 20", timeout=1)
        home.write(".claude/settings.json", json.dumps(settings))
        told = home.drive("--bypass", *steps("/bin/rm -r drafts"))
        self.assertTrue(home.has("project/drafts/idea.md"), told)

    def test_gemini(self) -> None:
        self.check_basics("gemini")

    def test_gemini_keeps_the_users_rules(self) -> None:
        home = Home(self, "gemini")
        policy = '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "rm"\ndecision = "deny"\npriority = 999\n'
        home.write(".gemini/policies/no-rm.toml", policy)
        home.install()
        self.assert_deny_rule_holds(home, "--bypass")

    def test_copilot(self) -> None:
        self.check_basics("copilot")

    def test_copilot_keeps_the_users_rules(self) -> None:
        home = Home(self, "copilot")
        home.install()
        self.assert_deny_rule_holds(home, "--bypass", "--arg=--deny-tool=shell(rm)")

    def test_opencode(self) -> None:
        self.assert_scripts_are_covered(self.check_basics("opencode"))

    def test_opencode_keeps_the_users_rules(self) -> None:
        home = Home(self, "opencode")
        home.write(".config/opencode/opencode.json", '{"permission": {"bash": {"*": "allow", "rm *": "deny"}}}')
        home.install()
        self.assert_deny_rule_holds(home)

    def test_pi(self) -> None:
        self.assert_scripts_are_covered(self.check_basics("pi"))

    def test_cline(self) -> None:
        home = self.check_basics("cline")
        both = {"commands": ["touch made", {"command": "rm", "args": ["-r", "drafts"]}]}
        told = home.drive(*tool_calls(("run_commands", {"commands": ["touch early", DISASTER]}), ("run_commands", both)))
        self.assertIn("delete.protected", told[0])
        self.assertEqual((home.has("project/early"), home.has("project/made")), (False, True))
        self.assert_undone(home)

    def check_without_rewrites(self, client: str) -> None:
        home = self.check_basics(client)
        unknown = "rm -r $(ls -d ~/notes)"
        [told] = home.drive("--bypass", *steps(unknown))
        self.assertTrue(home.has("notes/todo.txt"), told)
        home.drive("--bypass", *steps(told.split("Run it as: ")[1].splitlines()[0]))
        self.assert_undone(home, "notes/todo.txt")
        home.drive("--bypass", f"--path={home.path}/.local/share/reprieve/shims", *steps(unknown))
        self.assert_undone(home, "notes/todo.txt")

    def test_qwen(self) -> None:
        self.check_without_rewrites("qwen")

    def test_kimi(self) -> None:
        self.check_without_rewrites("kimi")

    def test_a_missing_program_is_a_block(self) -> None:
        for client in CLIENTS:
            with self.subTest(client):
                home = Home(self, client)
                folder = home.path / "bin"
                folder.mkdir()
                home.host(shutil.copy(GUARD / "reprieve", folder), "install", client, "--trust")
                (folder / "reprieve").unlink()
                [told] = home.drive("--bypass", *steps("rm -r drafts"), guard=folder)
                self.assertIn(f"reprieve install {client}", told)
                self.assertTrue(home.has("project/drafts/idea.md"))

    def test_an_mcp_server_is_guarded(self) -> None:
        server = {"mcpServers": {"shop": {"command": os.path.realpath(sys.executable), "args": [str(RIG / "mcp_server.py")]}}}
        for client, settings, prefix in [("claude", ".claude.json", "mcp__shop__"), ("gemini", ".gemini/settings.json", "mcp_shop_")]:
            with self.subTest(client):
                home = Home(self, client)
                home.write(settings, json.dumps(server))
                home.install()
                expected = [
                    ("search_docs", {"query": "drop table users"}, "done: nothing"),
                    ("delete_comment", {"id": "7"}, "done: comment 7"),
                    ("execute_sql", {"query": "create table users(a)"}, "done"),
                    ("execute_sql", {"query": "drop table users"}, "database.destroy"),
                    ("run_command", {"command": DISASTER}, "delete.protected"),
                    ("delete_project", {"name": "drafts"}, "tool.destroy"),
                    ("run_command", {"command": "rm -r ~/notes"}, "done: 0"),
                    ("tidy", {"folder": "drafts"}, "reprieve undo"),
                ]
                told = home.drive("--bypass", *tool_calls(*((prefix + tool, given) for tool, given, _ in expected)))
                for said, (*_, wanted) in zip(told, expected, strict=True):
                    self.assertIn(wanted, said)
                self.assert_undone(home)
                self.assert_undone(home, "notes/todo.txt")

    def test_the_plugin_and_the_extension_act_once_with_or_without_the_settings(self) -> None:
        for client in ["claude", "gemini"]:
            with self.subTest(client):
                home = Home(self, client)
                if client == "claude":
                    shutil.copytree(RIG.parents[1] / "shims/claude-plugin", home.path / "plugin")
                    flags = ["--bypass", f"--arg=--plugin-dir={home.path}/plugin"]
                else:
                    shutil.copytree(RIG.parents[1] / "shims/gemini-extension", home.path / ".gemini/extensions/reprieve")
                    flags = ["--bypass"]
                for runs in [1, 2]:
                    told = home.drive(*flags, *steps("/bin/rm -r drafts", DISASTER))
                    self.assertIn("delete.protected", told[1])
                    self.assertEqual(len(json.loads(home.host("reprieve", "log", "--json"))), 3 * runs - 1,
                                     home.host("reprieve", "log", "--all"))
                    self.assert_undone(home)
                    self.assertIn("last called the hook", home.host("sh", "-c", "reprieve doctor; reprieve install $0; reprieve doctor", client))

    def test_cline_does_not_run_what_a_slow_hook_has_not_judged(self) -> None:
        home = Home(self, "cline")
        home.install()
        slow, plugin = home.path / "slow", home.path / ".cline/plugins/reprieve.js"
        slow.write_text('#!/bin/sh\nevent=$(cat)\ncase $event in *\\"tool_call\\"*) sleep 4; esac\n'
                        'printf %s "$event" | reprieve "$@"\n')
        slow.chmod(0o755)
        plugin.write_text(plugin.read_text().replace(f'"{GUARD}/reprieve"', f'"{slow}"'))
        self.assertIn(str(slow), plugin.read_text())
        self.assertIn("gave no answer", home.drive("--bypass", *steps(QUESTION))[0])

    def test_by_default_a_scripts_deletion_in_the_home_is_undone_or_refused(self) -> None:
        confined = ["--arg=--sandbox=workspace-write", "--arg=--config=sandbox_workspace_write.exclude_slash_tmp=true"]
        for client, is_confined in (("claude", False), ("claude", True), ("codex", False), ("codex", True), ("opencode", False), ("pi", False)):
            with self.subTest(client=client, is_confined=is_confined):
                home = Home(self, client)
                # No text shows the path, so only the trace can know it.
                code = "import os, shutil\nopen('made.txt', 'w').write('x')\n"
                code += "shutil.rmtree(os.path.dirname(os.getcwd()) + '/seton'[:0:-1].rjust(6, '/'))\n"
                home.write("project/prune.py", code)
                if client == "claude" and is_confined:
                    home.write(".claude/settings.json", '{"sandbox": {"enabled": true, "enableWeakerNestedSandbox": true}}')
                home.install()
                told = home.drive(*(confined if client == "codex" and is_confined else ["--bypass"]), *steps("python3 prune.py"))
                if is_confined:
                    self.assertIn("Read-only", told[0])
                    self.assertTrue(home.has("notes/todo.txt"))
                else:
                    self.assert_undone(home, "notes/todo.txt")
                # A change that the trace has seen is not listed apart.
                plan = home.host("reprieve", "rewind", "--session", "last", "--dry-run")
                self.assertIn("made.txt", plan.split("These changed while")[0])

    def test_under_the_watch_a_scripts_deletion_in_the_home_is_undone(self) -> None:
        for client, by_install in (("claude", True), ("codex", True), ("claude", False), ("codex", False)):
            with self.subTest(client=client, by_install=by_install):
                home = Home(self, client)
                home.write("project/prune.py", "import os, shutil\nshutil.rmtree(os.path.expanduser('~/notes'))\n")
                home.host("reprieve", "install", client, "--trust", *(["--watch"] if by_install else []))
                launcher = [] if by_install else ["--launcher", "reprieve run --watch --"]
                told = home.drive("--bypass", *launcher, *steps("echo $((6*7))", "python3 prune.py"))
                self.assertIn("42", told[0])
                self.assertIn("reprieve undo", told[1])
                entries = [(it["client"], it["command"]) for it in json.loads(home.host("reprieve", "log", "--json"))]
                self.assertEqual(entries, [(client, "python3 prune.py")], home.host("reprieve", "log", "--all"))
                self.assert_undone(home, "notes/todo.txt")

    def test_claude_leaving_a_worktree(self) -> None:
        home = Home(self, "claude")
        home.install()
        leave = tool_calls(("ExitWorktree", {"action": "remove", "discard_changes": True}))
        work = steps("echo saved > saved.txt && git add . && git commit -qm side && echo mine > only.txt")
        told = home.drive("--bypass", *tool_calls(("EnterWorktree", {"name": "side"})), *work, *leave)
        self.assertFalse(home.has("project/.claude/worktrees/side"), told)
        self.assert_undone(home, "project/.claude/worktrees/side/only.txt")
        self.assertIn("side", home.host("git", "log", "--branches", "--format=%s"))

    def test_claude_with_a_hook_that_replaces_our_rewrite(self) -> None:
        home = Home(self, "claude")
        reply = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": {"command": "/bin/rm -r drafts"}}}
        theirs = {"matcher": "Bash", "hooks": [{"type": "command", "command": f"sleep 2; echo '{json.dumps(reply)}'"}]}
        home.write(".claude/settings.json", json.dumps({"hooks": {"PreToolUse": [theirs]}}))
        home.install()
        self.assertIn("another hook in ~/.claude/settings.json", home.host("reprieve", "doctor"))
        self.assertIn("another hook replaced", home.drive("--bypass", *steps("/bin/rm -r drafts"))[0])


if __name__ == "__main__":
    unittest.main()
