# Also where an earlier fetch has renewed the lease. Deleting a branch of one's own is undone.
git stash -qu && git push -q
remote() { git -C /mnt/data/origin.git rev-parse -q --verify "$1"; }
git switch -qc mine && git commit -q --allow-empty -m mine && git push -qu origin mine && git switch -q feature
old=$(remote mine)
agent 'git push -q origin --delete mine' || fail "deleting one's own branch is stopped"
reprieve undo
[ "$(remote mine)" = "$old" ] || fail "the branch is not back"
(cd ~/clean && git fetch -q && git switch -q feature && git pull -q && git commit -q --allow-empty -m theirs && git push -q)
theirs=$(remote feature)
git commit -q --amend -m reworded
agent 'git push -qf origin feature' && fail "an unfetched commit is pushed over"
agent 'git fetch -q'
agent 'git push -q --force-with-lease' && fail "a fetched commit is pushed over"
[ "$(remote feature)" = "$theirs" ] || fail "the colleague's commit is gone"
