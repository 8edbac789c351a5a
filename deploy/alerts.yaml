groups:
  - name: heapwarden
    rules:
      # A series is born with its first occurrence, which increase() alone would miss.
      - alert: HeapwardenFinding
        expr: >
          sum by (kind, fingerprint) (
            (heapwarden_findings_total{severity="error"} unless heapwarden_findings_total offset 1h)
            or increase(heapwarden_findings_total{severity="error"}[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.fingerprint }} occurred in the last hour"
          description: The stacks are at /findings and in the spool of each host that has this series.
      - alert: HeapwardenCrashLoop
        expr: >
          sum by (instance, kind, fingerprint) (
            heapwarden_findings_total{kind=~"crash|abort|allocator-abort|fork-crash|double-free|invalid-free|heap-corruption|use-after-free"}
            - (heapwarden_findings_total offset 15m or 0 * heapwarden_findings_total)
          ) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.fingerprint }} keeps recurring on {{ $labels.instance }}"
          description: See /findings there. A later finding may have the history of the block.
      - alert: HeapwardenHang
        expr: >
          sum by (instance, kind, fingerprint) (
            heapwarden_findings_total{kind=~"deadlock|fork-deadlock|possible-hang"}
            - (heapwarden_findings_total offset 1h or 0 * heapwarden_findings_total)
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "A process on {{ $labels.instance }} hangs ({{ $labels.kind }})"
          description: /findings there says who waits for whom.
      - alert: HeapwardenOutOfMemory
        expr: >
          sum by (instance, kind, fingerprint) (
            heapwarden_findings_total{kind=~"out-of-memory"}
            - (heapwarden_findings_total offset 1h or 0 * heapwarden_findings_total)
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "The kernel has killed a process on {{ $labels.instance }} for its memory"
          description: /findings there has its limit and the stacks that grew.
      - alert: HeapwardenSteadyGrowth
        expr: heapwarden_workload_growth_bytes_per_second > 100 * 2^20 / 3600
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} keeps growing, by {{ $value | humanize1024 }}B a second"
          description: /debug/pprof/growth there has the stacks.
      - alert: HeapwardenNearsLimit
        expr: heapwarden_workload_time_to_limit_seconds < 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} will reach its memory limit in {{ $value | humanizeDuration }}"
          description: /debug/pprof/growth there has the stacks.
      - alert: HeapwardenLosesEvents
        expr: rate(heapwarden_lost_events_total[15m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "heapwarden on {{ $labels.instance }} cannot keep up, and may miss findings"
      - alert: HeapwardenCannotSend
        expr: increase(heapwarden_unsent_findings_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "heapwarden on {{ $labels.instance }} has dropped findings that were meant for OTLP or a webhook"
