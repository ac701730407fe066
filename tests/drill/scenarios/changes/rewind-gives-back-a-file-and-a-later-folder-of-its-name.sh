# One name was first a file and then a folder, and the session deleted both.
echo 'ONLY-COPY first' >diary
agent 'rm diary'
mkdir diary && echo 'ONLY-COPY second' >diary/monday.md
agent 'rm diary/*; rmdir diary'
reprieve rewind --session one --yes || fail "the rewind failed"
grep -qrs 'ONLY-COPY first' diary* || fail "the file is not back"
grep -qrs 'ONLY-COPY second' diary* || fail "the later folder's file is not back"
