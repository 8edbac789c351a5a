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
      - alert: HeapwardenLosesEvents
        expr: rate(heapwarden_lost_events_total[15m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "heapwarden on {{ $labels.instance }} cannot keep up, and may miss findings"
