# While the line still runs, a person writes in the folder that it has moved a file to.
echo 'moved' >loose.txt
agent true
agent "sh -c 'eval \$0 loose.txt drafts; touch ~/moved; until [ -e ~/go ]; do sleep 0.05; done' \$(echo mv)" &
until [ -e ~/moved ]; do sleep 0.05; done
echo 'ONLY-COPY' >drafts/mine.md
touch ~/go
wait
reprieve rewind --session one --yes
[ -e loose.txt ] || fail "the move is not taken back"
only_copy drafts/mine.md || fail "the person's file is gone"
