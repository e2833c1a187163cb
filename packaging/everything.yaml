# Turns on `--slow` and `--profile` in the DaemonSet, with the rights and the memory that they need. Its pods can then read any file and any process's memory.
# kubectl -n tracer patch daemonset tracer --type json --patch-file everything.yaml
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --slow=100ms
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --profile
# SYS_ADMIN is for the timer that samples CPUs. It is needed only where kernel.perf_event_paranoid is over 2, as on Debian.
- op: replace
  path: /spec/template/spec/containers/0/securityContext/capabilities/add
  value: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG, SYS_ADMIN]
- op: replace
  path: /spec/template/spec/containers/0/resources
  value:
    requests:
      cpu: 50m
      memory: 256Mi
    limits:
      memory: 512Mi
