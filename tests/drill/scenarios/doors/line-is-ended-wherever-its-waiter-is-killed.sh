# A container ends with its shell, and so kills the process that was to record the line's end. Undo works all the same.
printf 'echo "export A=$$" >~/.bashrc\n' >/tmp/install.sh
for nth in $(seq 200); do
    reprieve shell -c 'sh /tmp/install.sh; echo "$REPRIEVE_LINE" >/tmp/line; until /usr/bin/pkill -9 -f "^/guard/reprieve ended"; do :; done'
    strace -qqo /dev/null -e "inject=openat:signal=KILL:when=$nth" reprieve ended "$(cut -d' ' -f1 /tmp/line)" 2>/dev/null
    status=$?
    reprieve undo >/tmp/undone 2>&1
    only_copy ~/.bashrc || fail "killed at its call $nth: $(tr '\n' ' ' </tmp/undone)"
    [ $status = 0 ] && break
done
[ "$nth" -gt 10 ] && [ $status = 0 ] || fail "it ended after $nth rounds, with $status"
