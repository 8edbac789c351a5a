#!/bin/sh
# Starts redis, loads it with each kind of value, saves from a forked child, and prints a digest of a known data set.
set -eu
redis-server --port 0 --unixsocket redis.sock --save '' --enable-debug-command yes --lazyfree-lazy-user-flush yes >&2 &
ask() { redis-cli -s redis.sock "$@"; }
until ask ping >/dev/null 2>&1; do
    kill -0 $!
    sleep 0.2
done

redis-benchmark -s redis.sock -q -P 16 -n $((3200 * SIZE)) -r 20000 -d 37 -t set,get,incr,lpush,lpop,sadd,hset,spop,zadd,zpopmin,mset >/dev/null
ask bgsave
ask memory purge
ask flushall
ask eval "for i = 1, $((2000 * SIZE)) do
    redis.call('append', 'text' .. i % 500, cjson.encode({i, string.rep('x', i % 40)}))
    redis.call('zadd', 'ranks' .. i % 9, i % 1000, 'member' .. i)
end" 0
ask debug reload
ask debug digest
ask shutdown nosave
wait $!
