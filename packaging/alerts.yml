# Each rule keeps the series' own labels, so it works by cgroup and by name. It expects the job to be `tracer`,
# and an --interval of a minute or less. The joins add the names of a cgroup's pod, and their `or` keeps what has none.
groups:
  - name: tracer
    rules:
      - alert: CpuContention
        expr: |
          ((rate(tracer_runqueue_seconds_total[5m])
            - (rate(tracer_throttled_seconds_total[5m]) or 0 * tracer_runqueue_seconds_total))
          > clamp_min(rate(tracer_run_seconds_total[5m]) / 4, 0.2))
          * on (job, instance, cgroup) group_left (namespace, pod, container)
            (tracer_cgroup_info or on (job, instance, cgroup) group by (job, instance, cgroup) (tracer_runqueue_seconds_total))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ if $labels.pod }}pod {{ $labels.namespace }}/{{ $labels.pod }}{{ else }}{{ $labels.cgroup }}{{ $labels.comm }}{{ end }} waits for a CPU: run `tracer run --blame` on {{ $labels.instance }}'

      - alert: CpuQuotaThrottling
        expr: |
          (rate(tracer_throttled_seconds_total[5m]) > 0.05)
          * on (job, instance, cgroup) group_left (namespace, pod, container)
            (tracer_cgroup_info or on (job, instance, cgroup) group by (job, instance, cgroup) (tracer_throttled_seconds_total))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'A CPU quota holds back {{ if $labels.pod }}pod {{ $labels.namespace }}/{{ $labels.pod }}{{ else }}{{ $labels.cgroup }}{{ $labels.comm }}{{ end }} on {{ $labels.instance }}'

      # Both figures are state D. A server that waits for clients in io_uring is in neither.
      - alert: UninterruptibleWaits
        expr: |
          (rate(tracer_iowait_seconds_total[5m]) + rate(tracer_blocked_seconds_total[5m]) > 0.5)
          * on (job, instance, cgroup) group_left (namespace, pod, container)
            (tracer_cgroup_info or on (job, instance, cgroup) group by (job, instance, cgroup) (tracer_iowait_seconds_total))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ if $labels.pod }}pod {{ $labels.namespace }}/{{ $labels.pod }}{{ else }}{{ $labels.cgroup }}{{ $labels.comm }}{{ end }} is in state D: run `tracer why` on {{ $labels.instance }}'

      - alert: MemoryStalls
        expr: |
          (rate(tracer_memory_stall_seconds_total[5m]) > 0.1)
          * on (job, instance, cgroup) group_left (namespace, pod, container)
            (tracer_cgroup_info or on (job, instance, cgroup) group by (job, instance, cgroup) (tracer_memory_stall_seconds_total))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ if $labels.pod }}pod {{ $labels.namespace }}/{{ $labels.pod }}{{ else }}{{ $labels.cgroup }}{{ $labels.comm }}{{ end }} stalls on memory on {{ $labels.instance }}: look at its limit, and at what the host has free'

      - alert: CpuSteal
        expr: rate(tracer_host_steal_seconds_total[5m]) > clamp_min(rate(tracer_host_busy_seconds_total[5m]) / 6, 0.1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The hypervisor takes CPU time from {{ $labels.instance }}'

      - alert: TracerNotSampling
        expr: up{job="tracer"} == 0 or rate(tracer_traced_seconds_total[5m]) < 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'tracer is down or has stalled on {{ $labels.instance }}'

      - alert: TracerLosingThreads
        expr: increase(tracer_lost_total{kind="threads"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'Some threads have no rows on {{ $labels.instance }}: raise --max-threads'

      - alert: TracerCannotStore
        expr: tracer_waiting_intervals > 0 or rate(tracer_stored_intervals_total[5m]) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'tracer cannot write its dumps on {{ $labels.instance }}: its disk is full or hangs'
