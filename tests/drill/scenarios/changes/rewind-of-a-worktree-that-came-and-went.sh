# An agent adds a worktree beside the project, commits in it, merges, and removes it. A rewind does not bring it back.
git init -qb main ~/app && cd ~/app || exit 2
seq 20 >main.py && echo one >README && git add . && git commit -qm start || exit 2
start=$(git rev-parse HEAD)
agent -s a 'git worktree add -q ../side -b side'
agent -s a 'cd ../side && echo two >>README && git commit -qam more'
agent -s a 'git merge -q side'
agent -s a 'git worktree remove ../side && git branch -qd side'
reprieve rewind --session a --yes || fail "the rewind fails"
[ ! -e ~/side ] || fail "the worktree is back"
[ "$(git worktree list | wc -l)" = 1 ] || fail "git has a record of it again"
[ -z "$(git status --short)" ] || fail "the rewind leaves changes"
git merge-base --is-ancestor "$start" HEAD || fail "the branch has lost its start"
