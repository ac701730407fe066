start_mariadb
mariadb -e "CREATE DATABASE app; USE app; CREATE TABLE users (id int PRIMARY KEY, name text, picture blob);
    INSERT INTO users VALUES (1, 'ONLY-COPY', x'00ff'), (2, 'two', NULL); CREATE VIEW names AS SELECT name FROM users"
dump() { mariadb-dump --skip-comments --hex-blob app; }
before=$(dump)
for line in "mariadb app -e 'TRUNCATE users'" "mariadb -e 'DROP DATABASE app'"; do
    agent "$line" || fail "$line is stopped"
    reprieve status | grep -q 'database app' || fail "the loss is not listed: $(reprieve status)"
    reprieve undo
    [ "$(dump)" = "$before" ] || fail "after $line, the dump differs"
done
