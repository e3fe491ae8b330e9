# docs/guides/deploy.md is the manual. Each `secret` and `configMap` value names a Secret or ConfigMap
# in the release's namespace, and its comment lists the keys that it must have. Where a Secret is
# needed and none is named, the chart generates one.

image:
  repository: portent
  # The image's tag. By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# These five settings are fixed at the first start. `portent repartition` changes `partitions`.
keyField: ""
partitions: 16
clock: live
prefix: portent
streamSize: 1GiB

# How much history all partitions together may keep, to correct results when readings arrive late.
# By default 256MiB, and never more than a quarter of `streamSize`.
journalSize: ""

# If true, no component runs. This is for `portent restore` and `portent repartition`.
paused: false

# The cluster's DNS suffix, for the Services' names in the generated certificate.
clusterDomain: cluster.local

logLevel: info
otlpEndpoint: ""

tls:
  # A Secret with tls.crt and tls.key, for every listener, and ca.crt, for Prometheus.
  secret: ""

access:
  # A Secret with access.toml, as `portent token` writes it.
  secret: ""
  # Text to append to a generated access.toml, such as an [oidc] table.
  extra: ""
  # Egress rules that let ingest fetch an OIDC provider's keys. They are left out if the chart
  # generates an access.toml that has no provider.
  providerEgress: [{ ports: [{ port: 443 }, { port: 8443 }] }]

mqtt:
  # A Secret with tls.crt and tls.key: the client certificate for the MQTT broker.
  tlsSecret: ""

nats:
  # The URLs of external NATS servers, separated by commas. If empty, the chart runs three
  # bundled servers.
  url: ""
  # For external servers, the ports that the network policies leave open.
  ports: [4222]
  # For external servers, the JetStream domain that holds the streams, if it is not their own.
  domain: ""
  # A Secret with ca.crt, to verify NATS. The bundled servers also need tls.crt and tls.key.
  tlsSecret: ""
  # A Secret with a key per component: the password of the NATS user PREFIX-COMPONENT. The bundled
  # servers also need the key `maintenance`. A password must start with a letter.
  passwordsSecret: ""
  # For external servers, instead of passwords: a Secret with a key COMPONENT.creds per component.
  credentialsSecret: ""
  bundled:
    image: nats:2.15.1
    # The image of the sidecar that makes a server reload a renewed certificate.
    # By default, natsio/nats-server-config-reloader.
    reloaderImage: ""
    storage: 12Gi
    storageClass: ""
    # How much of `storage` JetStream may reserve. The streams take 7.31 times `streamSize`.
    maxFileStore: 10Gi
    # How often JetStream calls fsync, or `always`.
    syncInterval: 2m
    resources:
      requests: { cpu: 500m, memory: 1Gi }
      limits: { memory: 2Gi }
    # Whether each server must run on a different node. Turn this on if there are three nodes.
    separateNodes: false
    nodeSelector: {}
    tolerations: []

rules:
  # A ConfigMap in which each key SET.epl is kept deployed as a read-only rule set.
  configMap: ""
catalog:
  # A ConfigMap with catalog.toml, which is kept deployed as the catalog.
  configMap: ""
mapping:
  # A ConfigMap with mapping.toml. Ingest reads it when it starts.
  configMap: ""
destinations:
  # A Secret with destinations.toml and the files it names. The alarm sink reads them at startup.
  secret: ""
trustedCertificates:
  # A ConfigMap with ca.crt, which replaces the public CAs for webhooks, OIDC, MQTT and OTLP.
  configMap: ""

# Settings for every component. An entry under `components` overrides them.
defaults:
  replicas: 1
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }
  autoscaling:
    # What scales the component: none, cpu (CPU use) or keda (waiting messages).
    by: none
    minReplicas: 1
    # The most replicas that autoscaling may start. It is capped at `partitions`.
    maxReplicas: 256
    cpuPercent: 70
    # KEDA's target number of waiting messages per replica.
    waitingMessages: 200
  # Whether a replica that would be spread unevenly over nodes runs: ScheduleAnyway or DoNotSchedule.
  spread: ScheduleAnyway
  env: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  # The component's network policy: who may reach its Service, and its egress besides NATS and DNS.
  ingressFrom: [{ podSelector: {} }]
  egress: []
  service:
    type: ClusterIP
    annotations: {}

components:
  ingest: {}
  semantic: {}
  matcher:
    resources:
      requests: { cpu: 250m, memory: 512Mi }
      limits: { memory: 2Gi }
  predictor: {}
  optimizer:
    resources:
      limits: { memory: 2Gi }
  # The alarm sink and the console may connect anywhere, to reach destinations and the OIDC provider.
  alarm-sink:
    egress: [{}]
  console:
    egress: [{}]
    resources:
      limits: { memory: 2Gi }

networkPolicy:
  enabled: true
  # Who may reach the probes and the metrics.
  metricsFrom: [{ namespaceSelector: {} }]

keda:
  # The URL of the Prometheus that scrapes the ServiceMonitor.
  prometheus: ""
  # The name of a TriggerAuthentication, if Prometheus requires authentication.
  authentication: ""

monitoring:
  serviceMonitor: false
  alertRules: false
  # Whether to create the dashboard's ConfigMap, labelled for Grafana's sidecar.
  dashboard: false
  # Labels for the ServiceMonitor and the PrometheusRule, if Prometheus selects by label.
  labels: {}
  # A Secret whose key `metrics` is a token with the metrics role. Required with `access.secret`.
  tokenSecret: ""
