# An unknown line costs two connections, and a rewind takes the database back with the files.
start_postgres
psql -q app -U app -c "CREATE TABLE users AS SELECT 'ONLY-COPY' AS name"
echo 'DATABASE_URL=postgresql://app:s3cret-word@127.0.0.1/app' >.env
agent 'python3 -c pass' && sleep 2 && agent 'python3 -c pass'
connections=$(grep -c 'connection authorized' /tmp/pg.log)
agent 'python3 -c pass'
more=$(($(grep -c 'connection authorized' /tmp/pg.log) - connections))
[ $more -le 2 ] || fail "an unknown line took $more connections"
agent "psql app -c \"INSERT INTO users VALUES ('new')\" -c 'CREATE TABLE more (id int)'" || fail "an insert is stopped"
reprieve diff | grep -q '^# +new' || fail "the diff lacks the row: $(reprieve diff)"
reprieve rewind --session one --yes
[ "$(psql -At app -c 'TABLE users')" = ONLY-COPY ] || fail "the rewind leaves the row"
