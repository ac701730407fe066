# A person writes after the loss. A role that could not restore is asked. The session's own database is no loss.
start_postgres
psql -q app -c "CREATE TABLE users AS SELECT 'ONLY-COPY' AS name" -c 'CREATE ROLE reader LOGIN' -c 'GRANT ALL ON users TO reader'
agent 'createdb scratch' && agent "psql scratch -c 'CREATE TABLE t AS SELECT 1'" && agent 'dropdb scratch' || fail "its own database is asked about"
reprieve status | grep -q 'Nothing is missing' || fail "its own database is a loss: $(reprieve status)"
agent "psql app -U reader -c 'TRUNCATE users'" 2>/tmp/told
grep -q 'may not create databases' /tmp/told || fail "a role that cannot restore is not asked: $(cat /tmp/told)"
agent "psql app -c 'TRUNCATE users'" || fail "a kept table is asked about"
psql -q app -c "INSERT INTO users VALUES ('later')"
reprieve undo
[ "$(psql -At app -c 'TABLE users')" = later ] || fail "the later row is gone"
beside=$(psql -At postgres -c "SELECT datname FROM pg_database WHERE datname LIKE 'app_restored%'")
[ "$(psql -At "$beside" -c 'TABLE users')" = ONLY-COPY ] || fail "the old rows are not alongside"
