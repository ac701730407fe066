# The worktree is the person's. An agent commits in it and removes it, with their draft.
git init -qb main ~/app && cd ~/app || exit 2
seq 20 >main.py && echo one >README && git add . && git commit -qm start || exit 2
git worktree add -q ../side -b side && seq -f 'my draft %g' 9 >../side/draft.md
agent -s a 'cd ../side && echo two >>README && git commit -qam more'
agent -s a 'git worktree remove --force ../side'
reprieve rewind --session a --yes || fail "the rewind fails"
grep -q 'my draft 9' ../side/draft.md || fail "the draft is gone"
git -C ../side status --short || fail "the worktree does not work"
