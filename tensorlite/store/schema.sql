-- Version 1 of the metrics database. Later changes are new migrations in database.py, never edits here.

create table runs (
    id integer primary key autoincrement,
    parent_id integer references runs (id),
    name text,
    status text not null check (status in ('running', 'finished', 'interrupted', 'diverged', 'failed')),
    message text,
    started_at text not null,
    ended_at text,
    model text,
    dataset text,
    synthetic integer,
    classes text,
    seed integer,
    config text,
    version text,
    token text not null unique
);

create table starts (
    run_id integer not null references runs (id),
    step integer not null,
    time real,
    state text,
    config text,
    primary key (run_id, step)
) without rowid;

create table steps (
    run_id integer not null references runs (id),
    step integer not null,
    epoch integer,
    loss real,
    accuracy real,
    lr real,
    batch_size integer,
    step_ms real,
    elapsed_s real,
    cpu_s real,
    time real,
    primary key (run_id, step)
) without rowid;

create table evaluations (
    run_id integer not null references runs (id),
    step integer not null,
    split text not null,
    count integer,
    loss real,
    accuracy real,
    primary key (run_id, step, split)
) without rowid;

create table confusion (
    run_id integer not null references runs (id),
    step integer not null,
    split text not null,
    actual text not null,
    predicted text not null,
    count integer,
    primary key (run_id, step, split, actual, predicted)
) without rowid;

create table layer_stats (
    run_id integer not null references runs (id),
    step integer not null,
    name text not null,
    weight_mean real,
    weight_std real,
    weight_norm real,
    grad_mean real,
    grad_std real,
    grad_norm real,
    primary key (run_id, step, name)
) without rowid;

create table candidates (
    run_id integer not null references runs (id),
    step integer not null,
    candidate integer not null,
    rate real,
    fitness real,
    won integer,
    primary key (run_id, step, candidate)
) without rowid;

create table rejections (
    run_id integer not null references runs (id),
    step integer not null,
    shard integer not null,
    primary key (run_id, step, shard)
) without rowid;

create table weights (
    run_id integer not null references runs (id),
    step integer not null,
    pos integer not null,
    name text,
    subname text,
    idx integer,
    row integer,
    col integer,
    val real,
    grad real,
    primary key (run_id, step, pos)
) without rowid;

create view timed_evaluations as
select evaluations.*, epoch, coalesce(elapsed_s, 0.0) as elapsed_s
from evaluations left join steps using (run_id, step);

-- A whole split outranks a sample of one, which is noisier.
create view best_evaluations as
select run_id, step, split, count, loss, accuracy from (
    select *, row_number() over (partition by run_id order by split like '%-sample', accuracy desc, loss, step) as place
    from evaluations
) where place = 1;

create view best_runs as
select run_id, name, status, model, dataset, split, step, accuracy, loss
from best_evaluations join runs on id = run_id
order by split like '%-sample', accuracy desc, run_id;

create view time_to_accuracy as
with recursive percents (percent) as (select 1 union all select percent + 1 from percents where percent < 100),
reached as (
    select run_id, split, percent / 100.0 as accuracy, min(step) as step
    from evaluations join percents on evaluations.accuracy >= percent / 100.0
    group by run_id, split, percent
)
select run_id, split, reached.accuracy, step, coalesce(elapsed_s, 0.0) as elapsed_s
from reached left join steps using (run_id, step);

create view latest_confusion as
select confusion.* from runs cross join confusion on confusion.run_id = runs.id and (step, split) = (
    select step, split from confusion where run_id = runs.id order by step desc, split like '%-sample' limit 1
);

create view class_accuracy as
select run_id, step, split, actual as class, sum(count) as count,
    1.0 * sum(count * (actual = predicted)) / sum(count) as accuracy
from latest_confusion group by run_id, actual;

create view confused_pairs as
select * from (
    select *, 1.0 * count / sum(count) over (partition by run_id, actual) as share from latest_confusion
) where actual != predicted order by run_id, count desc, actual, predicted;

-- hello-dl's three tables.
create view training as
select run_id as startID, step as batchno, epoch, cast(time as integer) as time, elapsed_s as elapsed,
    cpu_s as cputime, 100.0 * accuracy as corperc, loss as avgloss, batch_size as batchsize, lr,
    (select json_extract(config, '$.momentum') from starts
     where starts.run_id = steps.run_id and starts.step < steps.step order by starts.step desc limit 1) as momentum
from steps;

create view validation as
select run_id as startID, step as batchno, coalesce(epoch, 0) as epoch,
    cast(coalesce(steps.time, starts.time) as integer) as time, coalesce(cpu_s, 0.0) as cputime,
    coalesce(elapsed_s, 0.0) as elapsed, 100.0 * chosen.accuracy as corperc, chosen.loss as avgloss
from (select run_id, step, accuracy, loss, max(count) from evaluations group by run_id, step) as chosen
left join steps using (run_id, step) left join starts using (run_id, step);

create view data as
select step as batchno, pos, val, grad, idx, row, col, name, subname, run_id as startID from weights;
