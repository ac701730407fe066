# The trace saw the line's programs change these paths, and the person's edits follow within a second.
agent true
agent 'mkdir sketches; touch todo.md'
echo 'ONLY-COPY' >sketches/mine.md
echo 'ONLY-COPY' >>todo.md
reprieve rewind --session one --yes
only_copy sketches/mine.md || fail "the person's new file is gone"
only_copy todo.md || fail "the person's edit is gone"
