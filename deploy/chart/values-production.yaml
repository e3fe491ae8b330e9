# Example production values, for a cluster that has NATS, the Secrets, the Prometheus Operator and KEDA.

keyField: vehicle
partitions: 32
streamSize: 4GiB

tls: { secret: portent-tls }
access: { secret: portent-access }
nats:
  url: tls://nats.messaging.svc:4222
  tlsSecret: portent-nats-ca
  credentialsSecret: portent-nats-credentials

rules: { configMap: portent-rules }
catalog: { configMap: portent-catalog }
destinations: { secret: portent-destinations }

defaults:
  replicas: 2
  resources:
    requests: { cpu: 500m, memory: 512Mi }
  autoscaling: { minReplicas: 2 }

components:
  ingest:
    autoscaling: { by: cpu, maxReplicas: 8 }
    service: { type: LoadBalancer }
    ingressFrom: [{ ipBlock: { cidr: 0.0.0.0/0 } }, { ipBlock: { cidr: "::/0" } }]
  semantic:
    autoscaling: { by: keda }
  matcher:
    autoscaling: { by: keda }
    resources:
      requests: { cpu: "1", memory: 1Gi }
      limits: { memory: 4Gi }
  predictor:
    autoscaling: { by: keda, maxReplicas: 4 }
  optimizer:
    autoscaling: { by: keda, minReplicas: 0, maxReplicas: 4 }
  alarm-sink:
    autoscaling: { by: keda, maxReplicas: 4 }
  console:
    ingressFrom:
      - namespaceSelector:
          matchLabels: { kubernetes.io/metadata.name: gateway }

keda:
  prometheus: http://prometheus-operated.monitoring.svc:9090

networkPolicy:
  metricsFrom:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }

monitoring:
  serviceMonitor: true
  alertRules: true
  dashboard: true
  tokenSecret: portent-metrics-token
