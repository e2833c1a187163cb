# For `promtool test rules`. Each alert has series that must fire it, and series that must not.
rule_files: [../../packaging/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'tracer_run_seconds_total{instance="a",cgroup="/victim"}', values: 0+30x20}
      - {series: 'tracer_runqueue_seconds_total{instance="a",cgroup="/victim"}', values: 0+30x20}
      - {series: 'tracer_throttled_seconds_total{instance="a",cgroup="/victim"}', values: 0+0x20}
      # A kernel that can't tell of quotas has no such series.
      - {series: 'tracer_run_seconds_total{instance="b",comm="api"}', values: 0+30x20}
      - {series: 'tracer_runqueue_seconds_total{instance="b",comm="api"}', values: 0+30x20}
      - {series: 'tracer_run_seconds_total{instance="a",cgroup="/capped"}', values: 0+12x20}
      - {series: 'tracer_runqueue_seconds_total{instance="a",cgroup="/capped"}', values: 0+48x20}
      - {series: 'tracer_throttled_seconds_total{instance="a",cgroup="/capped"}', values: 0+47x20}
      - {series: 'tracer_cgroup_info{instance="a",cgroup="/capped",namespace="shop",pod="cart-0",container="redis"}', values: 1+0x20}
      - {series: 'tracer_cgroup_info{instance="a",cgroup="/victim",unit="victim.service"}', values: 1+0x20}
      - {series: 'tracer_run_seconds_total{instance="a",cgroup="/large"}', values: 0+1200x20}
      - {series: 'tracer_runqueue_seconds_total{instance="a",cgroup="/large"}', values: 0+60x20}
      - {series: 'tracer_throttled_seconds_total{instance="a",cgroup="/large"}', values: 0+1x20}
      - {series: 'tracer_iowait_seconds_total{instance="a",cgroup="/db"}', values: 0+20x20}
      - {series: 'tracer_blocked_seconds_total{instance="a",cgroup="/db"}', values: 0+20x20}
      - {series: 'tracer_iowait_seconds_total{instance="a",cgroup="/large"}', values: 0+5x20}
      - {series: 'tracer_blocked_seconds_total{instance="a",cgroup="/large"}', values: 0+5x20}
      - {series: 'tracer_memory_stall_seconds_total{instance="a",cgroup="/tight"}', values: 0+12x20}
      - {series: 'tracer_memory_stall_seconds_total{instance="a",cgroup="/large"}', values: 0+1x20}
      - {series: 'tracer_host_steal_seconds_total{instance="a"}', values: 0+12x20}
      - {series: 'tracer_host_busy_seconds_total{instance="a"}', values: 0+1200x20}
      - {series: 'tracer_host_steal_seconds_total{instance="b"}', values: 0+12x20}
      - {series: 'tracer_host_busy_seconds_total{instance="b"}', values: 0+40x20}
      - {series: 'up{job="tracer",instance="a"}', values: 1+0x20}
      - {series: 'up{job="tracer",instance="c"}', values: 0+0x20}
      - {series: 'tracer_traced_seconds_total{instance="a"}', values: 0+60x20}
      - {series: 'tracer_traced_seconds_total{instance="d"}', values: 60+0x20}
      - {series: 'tracer_lost_total{instance="a",kind="threads"}', values: 7+0x20}
      - {series: 'tracer_lost_total{instance="a",kind="transitions"}', values: 0+9x20}
      - {series: 'tracer_lost_total{instance="b",kind="threads"}', values: 0+1x20}
      - {series: 'tracer_waiting_intervals{instance="a"}', values: 0+0x14 6 0+0x4}
      - {series: 'tracer_waiting_intervals{instance="b"}', values: 0+6x20}
      - {series: 'tracer_stored_intervals_total{instance="a"}', values: 0+6x20}
      - {series: 'tracer_stored_intervals_total{instance="e"}', values: 9+0x20}
    alert_rule_test:
      - {eval_time: 3m, alertname: CpuContention, exp_alerts: []}
      - eval_time: 15m
        alertname: CpuContention
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /victim}
            exp_annotations: {summary: '/victim waits for a CPU: run `tracer run --blame` on a'}
          - exp_labels: {severity: warning, instance: b, comm: api}
            exp_annotations: {summary: 'api waits for a CPU: run `tracer run --blame` on b'}
      - eval_time: 15m
        alertname: CpuQuotaThrottling
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /capped, namespace: shop, pod: cart-0, container: redis}
            exp_annotations: {summary: A CPU quota holds back pod shop/cart-0 on a}
      - eval_time: 15m
        alertname: UninterruptibleWaits
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /db}
            exp_annotations: {summary: '/db is in state D: run `tracer why` on a'}
      - eval_time: 15m
        alertname: MemoryStalls
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /tight}
            exp_annotations: {summary: '/tight stalls on memory on a: look at its limit, and at what the host has free'}
      - eval_time: 15m
        alertname: CpuSteal
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: The hypervisor takes CPU time from b}
      - eval_time: 15m
        alertname: TracerNotSampling
        exp_alerts:
          - exp_labels: {severity: warning, instance: c, job: tracer}
            exp_annotations: {summary: tracer is down or has stalled on c}
          - exp_labels: {severity: warning, instance: d}
            exp_annotations: {summary: tracer is down or has stalled on d}
      - eval_time: 15m
        alertname: TracerLosingThreads
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, kind: threads}
            exp_annotations: {summary: 'Some threads have no rows on b: raise --max-threads'}
      - eval_time: 15m
        alertname: TracerCannotStore
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: 'tracer cannot write its dumps on b: its disk is full or hangs'}
          - exp_labels: {severity: warning, instance: e}
            exp_annotations: {summary: 'tracer cannot write its dumps on e: its disk is full or hangs'}
