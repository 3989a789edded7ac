CREATE TABLE namespaces (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    epoch INTEGER NOT NULL DEFAULT 1,
    hold TEXT NOT NULL DEFAULT 'null'
);

CREATE TABLE runs (
    namespace INTEGER NOT NULL,
    key INTEGER NOT NULL,
    workflow_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    workflow_type TEXT NOT NULL,
    task_queue TEXT NOT NULL,
    start_time INTEGER NOT NULL,
    execution_time INTEGER NOT NULL,
    parent_workflow_id TEXT,
    parent_run_id TEXT,
    root_workflow_id TEXT NOT NULL,
    root_run_id TEXT NOT NULL,
    status INTEGER NOT NULL,
    close_time INTEGER NOT NULL,
    history_length INTEGER,
    history_bytes INTEGER,
    transitions INTEGER,
    wake_at INTEGER,
    PRIMARY KEY (namespace, key)
) WITHOUT ROWID;
CREATE INDEX runs_by_workflow ON runs (namespace, workflow_id, key);
CREATE INDEX runs_by_id ON runs (namespace, run_id);
CREATE INDEX runs_by_parent ON runs (namespace, parent_workflow_id) WHERE parent_workflow_id IS NOT NULL;
CREATE INDEX runs_by_wake ON runs (namespace, wake_at, key) WHERE wake_at IS NOT NULL;
-- These three are in the order of a list, and hold the status so that a count reads no row.
CREATE INDEX runs_by_close ON runs (namespace, close_time, key, status);
CREATE INDEX runs_by_status ON runs (namespace, status, close_time, key);
CREATE INDEX runs_by_type ON runs (namespace, workflow_type, close_time, key, status);

CREATE TABLE attributes (
    namespace INTEGER NOT NULL,
    run INTEGER NOT NULL,
    term BLOB NOT NULL,
    PRIMARY KEY (namespace, run, term)
) WITHOUT ROWID;
CREATE INDEX attributes_by_term ON attributes (namespace, term, run);

-- Tables of blobs keep their rowid: without one, each row over 1 KB would take a page of its own.
CREATE TABLE parts (namespace INTEGER NOT NULL, run INTEGER NOT NULL, part INTEGER NOT NULL, state BLOB NOT NULL);
CREATE UNIQUE INDEX parts_by_run ON parts (namespace, run, part);

CREATE TABLE chunks (
    namespace INTEGER NOT NULL,
    run INTEGER NOT NULL,
    last_event_id INTEGER NOT NULL,
    events BLOB NOT NULL
);
CREATE UNIQUE INDEX chunks_by_run ON chunks (namespace, run, last_event_id);

CREATE TABLE documents (namespace INTEGER NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, body BLOB NOT NULL);
CREATE UNIQUE INDEX documents_by_name ON documents (namespace, kind, name);

CREATE TABLE receipts (
    namespace INTEGER NOT NULL,
    request BLOB NOT NULL,
    run INTEGER NOT NULL,
    PRIMARY KEY (namespace, request)
) WITHOUT ROWID;
CREATE INDEX receipts_by_run ON receipts (namespace, run);

CREATE TABLE tasks (
    namespace INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    ticket INTEGER NOT NULL,
    workflow_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    part INTEGER NOT NULL,
    queued_at INTEGER NOT NULL,
    PRIMARY KEY (namespace, lane, ticket)
) WITHOUT ROWID;

-- The planner is told what a large store looks like, so that its choices are the same at any size. Left to guess, it
-- takes a namespace for ten rows. Each entry is the rows in all, then those that share each longer prefix of the key.
ANALYZE sqlite_master;
INSERT INTO sqlite_stat1 VALUES
    ('runs', 'runs', '1000000 1000000 1'),
    ('runs', 'runs_by_workflow', '1000000 1000000 2 1'),
    ('runs', 'runs_by_id', '1000000 1000000 1'),
    ('runs', 'runs_by_parent', '1000000 1000000 10'),
    ('runs', 'runs_by_wake', '1000000 1000000 1 1'),
    ('runs', 'runs_by_close', '1000000 1000000 1 1 1'),
    ('runs', 'runs_by_status', '1000000 1000000 200000 1 1'),
    ('runs', 'runs_by_type', '1000000 1000000 50000 1 1 1'),
    ('attributes', 'attributes', '3000000 3000000 3 1'),
    ('attributes', 'attributes_by_term', '3000000 3000000 100 1'),
    ('parts', 'parts_by_run', '3000000 3000000 3 1'),
    ('chunks', 'chunks_by_run', '10000000 10000000 10 1'),
    ('receipts', 'receipts', '1000000 1000000 1'),
    ('receipts', 'receipts_by_run', '1000000 1000000 1');
ANALYZE sqlite_master;
