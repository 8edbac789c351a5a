#!/bin/sh
# Starts PostgreSQL, loads it from several clients, and prints what its tables then hold.
set -eu
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT
chmod 777 "$directory"
cd "$directory"
export PGHOST="$directory" PGUSER=nobody PGDATABASE=postgres

# Postgres refuses to run as root, yet must read its files, and the checkout may lie in a private directory.
# setpriv aborts if the preloaded allocator has started a thread, so only its command gets that allocator.
as_reader() {
    env -u LD_PRELOAD setpriv --reuid=65534 --regid=65534 --clear-groups --securebits=+no_setuid_fixup \
        --inh-caps=+dac_read_search --ambient-caps=+dac_read_search env LD_PRELOAD="${LD_PRELOAD-}" "$@"
}

as_reader initdb --no-sync data >/dev/null
as_reader postgres -D data -k "$directory" -h '' -F &
until pg_isready -q; do
    kill -0 $!
    sleep 0.2
done

pgbench -q -i 2>/dev/null
pgbench -c 4 -j 2 -t $((100 * SIZE)) --random-seed 1 | grep 'actually processed'
psql -qAt -v ON_ERROR_STOP=1 -v rows=$((2000 * SIZE)) <<'SQL'
create table notes as
    select n, jsonb_build_object('key', md5(n::text), 'tags', array[n % 7, n % 11]) as body from generate_series(1, :rows) n;
create index on notes using gin (body);
select count(*) from notes where body @> '{"tags": [3]}';
select count(*) from notes where n % 20 = 0 and body ->> 'key' ~ ('^[a-f]+' || n % 97 || '?.*[0-9]$');
set debug_parallel_query = on;
select sum(abalance), count(*) from pgbench_accounts;
vacuum full notes;
SQL
as_reader pg_ctl -D data -s -t 600 stop
wait $!
