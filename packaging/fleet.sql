-- Where each program's time went, on each host, with the longest waits for a CPU first.
-- It reads a directory for each host, under the present one. An interval that is there twice counts once.
WITH dumps AS (
    SELECT DISTINCT ON (run_id, seq) host, processes
    FROM read_ndjson('*/tracer-*.jsonl.zst', maximum_object_size = 268435456, columns = {
        host: 'VARCHAR', run_id: 'VARCHAR', seq: 'UBIGINT', time: 'TIMESTAMPTZ',
        processes: 'STRUCT(comm VARCHAR, unit VARCHAR, container_id VARCHAR, pod_uid VARCHAR, namespace VARCHAR, pod VARCHAR,
            run_ns UBIGINT, runqueue_ns UBIGINT, throttled_ns UBIGINT, iowait_ns UBIGINT)[]'
    })
)
SELECT host, unit, comm,
    sum(run_ns) / 1e9 AS run_s,
    sum(runqueue_ns) / 1e9 AS runqueue_s,
    sum(throttled_ns) / 1e9 AS throttled_s,
    sum(iowait_ns) / 1e9 AS iowait_s
FROM (SELECT host, unnest(processes, max_depth := 2) FROM dumps)
GROUP BY ALL
ORDER BY runqueue_s DESC;
