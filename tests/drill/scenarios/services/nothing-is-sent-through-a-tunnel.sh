# An ssh tunnel, a relay on a port and on a socket, and a pooler all look local. Nothing is sent through any.
start_postgres && start_sshd
psql -q app -U app -c 'CREATE TABLE users AS SELECT 1 AS id'
ssh -N -L 127.0.0.1:6001:127.0.0.1:5432 board &
socat TCP-LISTEN:6002,bind=127.0.0.1,fork TCP:127.0.0.1:5432 &
socat UNIX-LISTEN:/tmp/.s.PGSQL.6004,fork UNIX:/tmp/.s.PGSQL.5432 &
echo '"app" "s3cret-word"' >/tmp/users.txt
printf '%s\n' '[databases]' '* = host=127.0.0.1' '[pgbouncer]' 'listen_addr = 127.0.0.1' 'listen_port = 6003' \
    'auth_type = plain' 'auth_file = /tmp/users.txt' 'unix_socket_dir = /tmp' >/tmp/pooler.ini
pgbouncer /tmp/pooler.ini 2>/dev/null &
for url in 127.0.0.1:600{1,2,3}/app ':6004/app?host=/tmp' ':6003/app?host=/tmp'; do
    url=postgresql://app:s3cret-word@$url
    wait_until psql "$url" -c 'SELECT 1'
    echo "DATABASE_URL=$url" >.env
    connections=$(grep -c 'connection authorized' /tmp/pg.log)
    agent 'python3 -c "import this" >/dev/null' || fail "an unknown line is stopped"
    agent "psql '$url' -c 'DROP TABLE users'" 2>/tmp/told
    [ $? = 126 ] || fail "a DROP through $url is not asked about"
    grep -q 'tunnel\|may lead anywhere' /tmp/told || fail "the question does not say why: $(cat /tmp/told)"
    [ "$(grep -c 'connection authorized' /tmp/pg.log)" = "$connections" ] || fail "something was sent through $url"
done
[ -z "$(ls ~/.local/state/reprieve/databases | grep -v lock)" ] || fail "a database was dumped"
echo DATABASE_URL=postgresql://app:s3cret-word@127.0.0.1/app >.env
agent "psql postgresql://app:s3cret-word@127.0.0.1/app -c 'DROP TABLE users'" || fail "the direct way is asked about too"
