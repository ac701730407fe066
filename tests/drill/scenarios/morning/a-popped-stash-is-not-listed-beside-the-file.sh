# A stash is popped, and a later reset destroys what it held. That is one loss, and the reset is to blame.
git init -q ~/app && cd ~/app || exit 2
seq -f 'committed row %g' 20 >main.py && git add . && git commit -qm start || exit 2
seq -f 'my own thought %g' 8 >>main.py && cp main.py ~/wanted
agent 'sed -i s/row/line/ main.py' && agent 'git stash -q' && agent 'git stash pop -q' && agent 'git reset -q --hard'
reprieve status | tee ~/said
grep -q '8 lines that you wrote are gone' ~/said || fail "the loss is not listed"
! grep -q 'the stash' ~/said || fail "the popped stash is listed too"
reprieve dismiss last && reprieve status | tee ~/said
grep -q 'Nothing is missing' ~/said || fail "the stash is listed once the loss is dismissed"
