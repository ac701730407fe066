# Debuggers, installers and a database server give the same results under the trace, and leave nothing listed as missing.
use_real_clients
echo 'int unlink(const char *); int puts(const char *); int main(void) { puts("ran"); return unlink("/tmp/none") + 4; }' |
    cc -g -xc -o /tmp/tool - || fail "this needs a C compiler"
mkdir -p /tmp/package && echo '{"name": "pad", "version": "1.0.0"}' >/tmp/package/package.json
(cd /tmp/package && npm pack --silent >/dev/null)
while read -r line; do
    mkdir ~/bare && bare=$(cd ~/bare && bash -c "$line" 2>&1; echo "status $?")
    rm -r ~/bare
    traced=$(agent "mkdir ~/bare && cd ~/bare && $line" 2>&1; echo "status $?")
    rm -r ~/bare
    [ "$traced" = "$bare" ] && [ "${bare##* }" -lt 126 ] || fail "$line gives $traced, and bare $bare"
done <<'END'
gdb -q -batch -ex run -ex 'print $_exitcode' /tmp/tool 2>&1 </dev/null | grep -v Inferior
strace -qq -e trace=unlink /tmp/tool
valgrind -q /tmp/tool
python3 -m venv env && env/bin/pip -q uninstall -y setuptools && env/bin/pip list 2>&1 </dev/null | cut -d' ' -f1
echo {} >package.json && npm install --silent --offline /tmp/package/pad-1.0.0.tgz && npm remove --silent --offline pad && ls
initdb -D pg -N -A trust >/dev/null && pg_ctl -D pg -o "-k /tmp -h ''" -l log -s -w start && psql -Ath /tmp postgres -c 'CREATE TABLE t AS SELECT 1' -c 'VACUUM FULL' -c CHECKPOINT </dev/null && pg_ctl -D pg -s stop
END
reprieve status | grep -q 'Nothing is missing' || fail "a false alarm: $(reprieve status)"
