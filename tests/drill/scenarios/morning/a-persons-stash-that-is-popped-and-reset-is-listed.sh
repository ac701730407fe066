# The person's work is only in a stash. An agent pops it, and then discards it.
git init -q ~/app && cd ~/app || exit 2
seq -f 'committed row %g' 20 >main.py && git add . && git commit -qm start || exit 2
seq -f 'my own thought %g' 8 >>main.py && git stash -q
agent 'git stash pop -q' && agent 'git checkout -q .'
reprieve status | tee ~/said
! grep -q 'Nothing is missing' ~/said || fail "the loss is not listed"
reprieve undo
{ cat main.py; git stash show -p; } | grep -q 'my own thought 8' || fail "undo does not bring it back"
