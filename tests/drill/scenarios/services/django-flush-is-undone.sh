# `flush` runs unasked, is listed by table and count, and is undone under the running server. So is that undo.
start_postgres && start_django
before=$(dump_postgres app)
agent 'python3 manage.py flush --no-input' || fail "the flush is stopped"
flushed=$(dump_postgres app)
reprieve status | grep -q '3 rows.*auth_user' || fail "the users are not listed: $(reprieve status)"
reprieve undo | tee /tmp/undone
[ "$(dump_postgres app)" = "$before" ] || fail "the dump differs"
wait_until django_answers
reprieve status | grep -q 'auth_user' && fail "the users are still listed"
reprieve undo "$(grep -o 'undo [0-9a-z]\{8\}' /tmp/undone | tail -1 | cut -c6-)"
[ "$(dump_postgres app)" = "$flushed" ] || fail "the undo cannot be undone"
[ "$(psql -At postgres -c 'SELECT count(*) FROM pg_database')" = 4 ] || fail "a spare database is left"
! reprieve log --all --json | grep -q s3cret-word || fail "the password is in the log"
