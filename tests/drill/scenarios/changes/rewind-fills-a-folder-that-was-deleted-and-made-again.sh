# The old folder is in the trash in one piece, and a new one has its name.
mkdir ~/letters && echo 'ONLY-COPY' >~/letters/aunt.txt
agent 'rm -r drafts ~/letters'
agent 'mkdir drafts ~/letters; echo new > drafts/new.md; echo new > ~/letters/aunt.txt'
echo 'ONLY-COPY' >drafts/mine.md
reprieve rewind --session one --yes || fail "the rewind failed"
only_copy drafts/idea.md || fail "the project's folder is back without its files"
only_copy ~/letters/aunt.txt || fail "the home's folder is back without its files"
only_copy drafts/mine.md || fail "the person's later file is gone"
[ ! -e drafts/new.md ] || fail "the session's own file is still there"
