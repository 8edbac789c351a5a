-- Joins, windows, strings and lists on several threads, with a checkpoint and a trip through Parquet.
set threads = 3;
set autoinstall_known_extensions = false;
attach 'store.duckdb' as store;
create table store.sales as
    select n, n % 997 as shop, md5(n::varchar) as code, [n % 3, n % 5] as tags from range(10000 * getvariable('size')) t(n);
create index by_code on store.sales (code);
update store.sales set code = upper(code) where n % 10 = 0;
checkpoint store;
copy store.sales to 'sales.parquet';
select count(*), max(a.code) from 'sales.parquet' a join store.sales b using (code);
select sum(length(codes)) from (select string_agg(code, ',' order by n) as codes from store.sales group by shop);
select sum(place) from (select rank() over (partition by shop order by code) as place from store.sales);
select sum(length(regexp_replace(code, '[a-f]+' || shop % 10, '', 'g'))) from store.sales where n % 10 = 0;
select sum(cardinality(counts)) from (select histogram(tags[1]) as counts from store.sales group by n // 4);
