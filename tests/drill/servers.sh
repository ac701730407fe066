# shellcheck shell=bash
# Real servers for scenarios. Each listens inside the sandbox, and ends with it.

use_real_clients() {
    PATH=/guard:$(echo /usr/lib/postgresql/*/bin):/usr/bin:/bin:/usr/sbin:/stand-ins
}

wait_until() {
    for _ in $(seq 300); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    fail "no success in 30 s: $*"
}

listens() { grep -qi "0100007F:$(printf %04x "$1") 00000000:0000 0A" /proc/net/tcp; }

# The role `app` has the password `s3cret-word` and the database `app`. On the socket, `dev` needs none.
start_postgres() {
    use_real_clients
    export PGHOST=/tmp
    initdb -D /mnt/data/pg -N --auth-local=trust --auth-host=scram-sha-256 >/dev/null || fail "this needs PostgreSQL"
    pg_ctl -D /mnt/data/pg -o "-k /tmp -h 127.0.0.1 -c fsync=off -c log_connections=on" -l /tmp/pg.log -w start >/dev/null
    psql -q postgres -c "CREATE ROLE app LOGIN CREATEDB PASSWORD 's3cret-word'" -c "CREATE DATABASE app OWNER app"
}

dump_postgres() { pg_dump "$1" | grep -v '^.\(un\)\?restrict '; }

start_mariadb() {
    use_real_clients
    mariadb-install-db --no-defaults --datadir=/mnt/data/maria --auth-root-socket-user=dev --skip-test-db --force >/tmp/maria.log 2>&1 ||
        fail "this needs MariaDB: $(head -5 /tmp/maria.log)"
    mariadbd --no-defaults --datadir=/mnt/data/maria --socket=/tmp/mysql.sock --skip-networking >/dev/null 2>&1 &
    export MYSQL_UNIX_PORT=/tmp/mysql.sock
    wait_until mariadb -e 'SELECT 1'
}

start_redis() {
    use_real_clients
    redis-server --bind 127.0.0.1 --save '' --dir /tmp >/dev/null &
    wait_until redis-cli ping
}

# Afterwards `ssh board` leads to this same machine, with a key.
start_sshd() {
    use_real_clients
    for key in host user; do ssh-keygen -q -t ed25519 -N '' -f "/tmp/$key.key" || fail "this needs OpenSSH"; done
    printf '%s\n' 'ListenAddress 127.0.0.1:2222' 'HostKey /tmp/host.key' 'AuthorizedKeysFile /tmp/user.key.pub' \
        'StrictModes no' 'PidFile none' 'Subsystem sftp internal-sftp' >/tmp/sshd.conf
    printf '%s\n' 'Host board' 'HostName 127.0.0.1' 'Port 2222' 'IdentityFile /tmp/user.key' 'StrictHostKeyChecking no' \
        'LogLevel ERROR' >~/.ssh/config
    chmod 600 ~/.ssh/config
    /usr/sbin/sshd -f /tmp/sshd.conf -E /tmp/sshd.log
    wait_until ssh board true
}

# A project in ~/shop on `start_postgres`, with three users and its development server running.
start_django() {
    git init -q ~/shop && cd ~/shop || exit 2
    export PYTHONDONTWRITEBYTECODE=1
    python3 -m django startproject shop . || fail "this needs Django"
    cat >>shop/settings.py <<'EOF'
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "app", "USER": "app",
                         "PASSWORD": "s3cret-word", "HOST": "127.0.0.1", "CONN_MAX_AGE": 600}}
EOF
    git add . && git commit -qm start
    python3 manage.py migrate >/dev/null || fail "Django cannot migrate"
    python3 manage.py shell -c 'from django.contrib.auth.models import User; [User.objects.create(username=n) for n in "abc"]'
    python3 manage.py runserver --noreload --nothreading 127.0.0.1:8000 >/dev/null 2>&1 &
    wait_until django_answers
}

# A failed login, which reads the table of users.
django_answers() {
    local token=abcdefghijklmnopqrstuvwxyzABCDEF
    curl -sf -b "csrftoken=$token" -d "csrfmiddlewaretoken=$token&username=a&password=x" http://127.0.0.1:8000/admin/login/
}
