#!/usr/bin/env bash
# Upgrades a home in the middle of a session, by the changelog's steps, and restores all that the old release had kept.
# Usage: tests/upgrade.sh OLD_PROGRAM NEW_PROGRAM
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{bin,tmp,home/project,home/.claude}
cp "$1" "$work/bin/reprieve"
cp "$2" "$work/new"

env -i -C "$work/home/project" HOME="$work/home" TMPDIR="$work/tmp" PATH="$work/bin:/usr/local/bin:/usr/bin:/bin" bash -euo pipefail <<'END'
fire() {
    local input='{"command": "'${2-}'"}'
    reprieve hook --agent claude <<<'{"hook_event_name": "'$1'", "session_id": "night", "cwd": "'$PWD'", "permission_mode": "bypassPermissions",
        "tool_name": "Bash", "tool_use_id": "'$(cksum <<<"$input" | tr -d ' ')'", "tool_input": '"$input"'}'
}
begin() {
    local reply
    reply=$(fire PreToolUse "$1")
    bash -c "$(python3 -c 'import json, sys
print(json.loads(sys.argv[1] or "{}").get("hookSpecificOutput", {}).get("updatedInput", {}).get("command", sys.argv[2]))' "$reply" "$1")"
}
agent() { begin "$1" && fire PostToolUse "$1" >/dev/null; }

git config --global user.name Dev && git config --global user.email dev@example.com
git init -q && echo committed >app.py && git add . && git commit -qm start
echo edited >>app.py
for name in trashed overwritten pruned in-flight; do echo "my $name" >"$name"; done
echo 'import os, sys; os.remove(sys.argv[1][::-1])' >~/prune.py
before=$(cat app.py trashed overwritten pruned in-flight)

reprieve install claude >/dev/null
agent 'rm trashed'
agent 'echo other >overwritten'
agent 'git reset -q --hard'
agent 'python3 ~/prune.py denurp'
begin 'python3 ~/prune.py thgilf-ni'

mv "$HOME/../new" "$(command -v reprieve)"
fire PostToolUse 'python3 ~/prune.py thgilf-ni' >/dev/null
reprieve install claude >/dev/null
reprieve doctor >~/doctor || { cat ~/doctor; exit 1; }
reprieve check
reprieve rewind --session night --yes
[ "$(cat app.py trashed overwritten pruned in-flight)" = "$before" ]
echo 'the upgrade kept everything'
END
