# The guard keeps the whole folder before tar starts, and the trace keeps each file as it goes.
agent 'tar -cf /dev/null --remove-files drafts'
[ ! -e drafts ] || fail "tar did not run"
said=$(reprieve undo 2>&1) || fail "the undo failed: $said"
only_copy drafts/idea.md && only_copy drafts/plan.md || fail "the files are not back"
reprieve log | grep -q 'Nothing is missing' || fail "they are still listed as missing"
