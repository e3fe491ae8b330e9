# docs/guides/operations.md explains each alert. The chart restricts the queries to its own installation.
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
          or max by (installation, subject) (portent_condition{installation=~".+", condition="component_missing"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "No replica of {{ $labels.component }}{{ $labels.subject }} is running" }
      - alert: PortentNotReady
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="not_ready"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "Part of {{ $labels.component }} does not work: {{ $labels.subject }}" }
      - alert: PortentLagging
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="lagging"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.subject }} is behind, and so are alarms" }
      - alert: PortentStreamFull
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="stream_full"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "The stream {{ $labels.subject }} is nearly full" }
      - alert: PortentCheckpointFailing
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="checkpoint_failing"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.subject }} cannot store its checkpoints" }
      - alert: PortentMessagesLost
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="messages_lost"}) > 0
        labels: { severity: critical }
        annotations: { summary: "Messages of {{ $labels.subject }} were lost" }
      - alert: PortentClockWrong
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="clock_wrong"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The clock of a replica of {{ $labels.component }} differs from NATS's" }
      - alert: PortentDestinationDown
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="destination_down"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "Alarms do not reach {{ $labels.subject }}" }
      - alert: PortentDestinationLagging
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="destination_lagging"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Alarms reach {{ $labels.subject }} late" }
      - alert: PortentAlarmsAbandoned
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="alarms_abandoned"}) > 0
        labels: { severity: critical }
        annotations: { summary: "Alarms for {{ $labels.subject }} were given up" }
      - alert: PortentBrokerUnavailable
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="broker_unavailable"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "Ingest hears nothing from its MQTT broker" }
      - alert: PortentConnectionsExhausted
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="connections_exhausted"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.component }} has no room for more {{ $labels.subject }} connections" }
      - alert: PortentCertificateExpiring
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="certificate_expiring"}) > 0
        labels: { severity: critical }
        annotations: { summary: "A certificate has expired, or soon will: {{ $labels.subject }}" }
      - alert: PortentAccessFileUnusable
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="access_file_unusable"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.component }} cannot use {{ $labels.subject }}" }
      - alert: PortentFileNotDeployed
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="file_not_deployed"}) > 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.subject }} has a fault, and is not deployed" }
      - alert: PortentRuleSuspended
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="rule_suspended"}) > 0
        labels: { severity: critical }
        annotations: { summary: "The rule {{ $labels.subject }} is suspended" }
      - alert: PortentEntityOverShare
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="entity_over_share"}) > 0
        labels: { severity: warning }
        annotations: { summary: "An entity has used up its share of a limit; portent status names it" }
      - alert: PortentOutOfRoom
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="out_of_room"}) > 0
        labels: { severity: critical }
        annotations: { summary: "There is too little room for {{ $labels.subject }}, so an alarm may be missed" }
      - alert: PortentStateLost
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="state_lost"}) > 0
        labels: { severity: warning }
        annotations: { summary: "The rule {{ $labels.subject }} has lost its state at an upgrade, so an alarm may be missed" }
      - alert: PortentEventsTooLate
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="events_too_late"}) > 0
        labels: { severity: warning }
        annotations: { summary: "Events came beyond the horizon, so an alarm may be missed; portent status names their entities" }
      - alert: PortentWatermarkMissed
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="watermark_missed"}) > 0
        labels: { severity: warning }
        annotations: { summary: "Events came too late for a rule of {{ $labels.subject }}, so an alarm may be missed" }
      - alert: PortentReadingsUnread
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="readings_unread"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Readings arrive that no rule reads; portent status names their type" }
      - alert: PortentFieldNeverArrives
        expr: max by (installation, component, subject) (portent_condition{installation=~".+", condition="field_never_arrives"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "A rule reads a field that never arrives; portent status names it" }
      # The alerts below have no health condition: only Prometheus sees the fault, or a sender causes it.
      - alert: PortentReplicaDown
        expr: up{installation=~".+"} == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "A replica of {{ $labels.component }} cannot be scraped" }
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
