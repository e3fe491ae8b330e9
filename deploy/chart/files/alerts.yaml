# docs/operations.md says what each means. The chart narrows them to its own installation.
groups:
  - name: portent
    rules:
      - alert: PortentComponentMissing
        expr: |
          absent(up{installation=~".+", component="ingest"})
          or absent(up{installation=~".+", component="semantic"})
          or absent(up{installation=~".+", component="matcher"})
          or absent(up{installation=~".+", component="predictor"})
          or absent(up{installation=~".+", component="alarm-sink"})
          or absent(up{installation=~".+", component="console"})
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "No replica of {{ $labels.component }} is running" }
      - alert: PortentReplicaDown
        expr: up{installation=~".+"} == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "A replica of {{ $labels.component }} cannot be scraped" }
      - alert: PortentNotReady
        expr: max by (installation, component) (portent_failures{installation=~".+"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "Part of {{ $labels.component }} does not work" }
      - alert: PortentLagging
        expr: max by (installation, stage) (portent_lag_seconds{installation=~".+"}) > 30
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.stage }} is {{ $value | humanizeDuration }} behind" }
      - alert: PortentStreamFull
        expr: max by (installation, stream) (portent_stream_fill{installation=~".+", stream!="progress"}) > 0.85
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "The stream {{ $labels.stream }} is {{ $value | humanizePercentage }} full" }
      - alert: PortentMessagesLost
        expr: |
          sum by (installation, stage) (increase(portent_gaps_total{installation=~".+"}[15m])) > 0
          or sum by (installation, destination) (increase(portent_delivery_gaps_total{installation=~".+"}[15m])) > 0
        labels: { severity: critical }
        annotations: { summary: "Messages were removed before {{ $labels.stage }}{{ $labels.destination }} had them" }
      - alert: PortentIngestRefusing
        expr: sum by (installation, protocol) (rate(portent_ingest_refusals_total{installation=~".+"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Ingest keeps refusing input over {{ $labels.protocol }}" }
      - alert: PortentDeadLetters
        expr: sum by (installation, source) (rate(portent_dead_letters_total{installation=~".+"}[5m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "Input from {{ $labels.source }} keeps being rejected" }
      - alert: PortentDestinationDown
        expr: max by (installation, destination) (portent_delivery_down{installation=~".+"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "Alarms do not reach {{ $labels.destination }}" }
      - alert: PortentAlarmsAbandoned
        expr: sum by (installation, destination) (increase(portent_delivery_abandoned_total{installation=~".+"}[1h])) > 0
        labels: { severity: critical }
        annotations: { summary: "Alarms for {{ $labels.destination }} were given up" }
      - alert: PortentRuleSuspended
        expr: sum by (installation, rule_set, rule) (portent_rule_suspended{installation=~".+"}) > 0
        labels: { severity: critical }
        annotations: { summary: "The rule {{ $labels.rule }} of {{ $labels.rule_set }} is suspended" }
      - alert: PortentEventsTooLate
        expr: sum by (installation) (increase(portent_backlog_events_total{installation=~".+"}[15m])) > 0
        labels: { severity: warning }
        annotations: { summary: "Events came beyond the horizon, so an alarm may be missed; portent status names their entities" }
      - alert: PortentWatermarkMissed
        expr: sum by (installation) (increase(portent_missed_watermark_total{installation=~".+"}[15m])) > 0
        labels: { severity: warning }
        annotations: { summary: "Events came too late for a rule across entities, so an alarm may be missed; portent status names it" }
      - alert: PortentFileNotDeployed
        expr: max by (installation) (portent_console_faulty_files{installation=~".+"}) > 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "A file of rules or the catalog has a fault" }
