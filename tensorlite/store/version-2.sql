-- Version 2: epochs in fractions, as hello-dl logs them, Adam's rate under `lr`, and tags, notes and sweeps.

alter table steps add column epochs_done real;

-- Version 1 does not say how long an epoch is. That shows in a run that has all of its first one.
create temporary table shares (run_id integer, step integer, done real, primary key (run_id, step)) without rowid;

insert into shares
with lengths as (
    select run_id, max(samples) as samples from (
        select run_id, epoch, sum(batch_size) as samples, min(step) as first from steps group by run_id, epoch
    ) join runs on id = run_id
    group by run_id having min(first) = 1
        and (max(epoch) > 1 or (status = 'finished' and json_extract(config, '$.steps') is null))
)
select run_id, step, epoch - 1 + 1.0 * sum(batch_size) over (partition by run_id, epoch order by step) / samples
from steps join lengths using (run_id);

update steps set epochs_done = (select done from shares where shares.run_id = steps.run_id and shares.step = steps.step);

drop table shares;

update runs set config = json_set(config, '$.lr', json_extract(config, '$.alpha'))
where lower(json_extract(config, '$.optimizer')) like 'adam%';

update starts set config = json_set(config, '$.lr', json_extract(config, '$.alpha'))
where lower(json_extract(config, '$.optimizer')) like 'adam%';

drop view training;

create view training as
select run_id as startID, step as batchno, coalesce(epochs_done, epoch) as epoch, cast(time as integer) as time,
    elapsed_s as elapsed, cpu_s as cputime, 100.0 * accuracy as corperc, loss as avgloss, batch_size as batchsize, lr,
    (select json_extract(config, '$.momentum') from starts
     where starts.run_id = steps.run_id and starts.step < steps.step order by starts.step desc limit 1) as momentum
from steps;

drop view validation;

create view validation as
select run_id as startID, step as batchno, coalesce(epochs_done, epoch, 0) as epoch,
    cast(coalesce(steps.time, starts.time) as integer) as time, coalesce(cpu_s, 0.0) as cputime,
    coalesce(elapsed_s, 0.0) as elapsed, 100.0 * chosen.accuracy as corperc, chosen.loss as avgloss
from (select run_id, step, accuracy, loss, max(count) from evaluations group by run_id, step) as chosen
left join steps using (run_id, step) left join starts using (run_id, step);

alter table runs add column tags text;

alter table runs add column note text;

alter table runs add column sweep text;

alter table runs add column trial text;

alter table runs add column stopped_early integer;

create unique index runs_by_trial on runs (trial);

create table rungs (
    run_id integer not null references runs (id),
    share real not null,
    step integer not null,
    merit real,
    primary key (run_id, share)
) without rowid;

create view final_evaluations as
select run_id, step, split, count, loss, accuracy from runs cross join evaluations on run_id = id and (step, split) = (
    select step, split from evaluations where run_id = id and split not like '%-sample' order by step desc limit 1
) where status = 'finished';

alter table runs add column checksum text;

create table scalars (
    run_id integer not null references runs (id),
    step integer not null,
    name text not null,
    value real,
    primary key (run_id, step, name)
) without rowid;
