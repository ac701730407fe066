# Keys that were written after the flush stay.
start_redis
redis-cli set name ONLY-COPY && redis-cli -n 3 rpush jobs a b && redis-cli set cached x ex 1000
agent 'redis-cli flushall' || fail "the flush is stopped"
reprieve status | grep -q '2 keys' || fail "the loss is not listed: $(reprieve status)"
redis-cli set later 1
reprieve undo
[ "$(redis-cli get name) $(redis-cli -n 3 llen jobs) $(redis-cli get later)" = "ONLY-COPY 2 1" ] || fail "the keys are not back"
[ "$(redis-cli ttl cached)" -gt 900 ] || fail "a key no longer expires"
