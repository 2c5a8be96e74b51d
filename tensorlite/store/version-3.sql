-- Version 3: the scores that `evaluate` gives. The view `results` follows the runs' settings; see results.py.

create table scores (
    run_id integer not null references runs (id),
    step integer not null,
    source text not null,
    count integer not null,
    dataset text,
    accuracy real,
    balanced_accuracy real,
    loss real,
    time real,
    primary key (run_id, step, source, count)
) without rowid;
