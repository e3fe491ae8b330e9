{{- range $name, $own := include "portent.components" . | fromYaml }}
{{- $scaling := $own.autoscaling }}
{{- if and (ne $scaling.by "none") (not $.Values.paused) }}
{{- $most := min $scaling.maxReplicas $.Values.partitions }}
{{- $least := min $scaling.minReplicas $most }}
{{- $byJobs := and (eq $name "optimizer") (eq $scaling.by "keda") }}
{{- if and (eq $least 0) (not $byJobs) }}
{{- fail (printf "%s needs a replica; only the optimizer, with KEDA, can be woken from none" $name) }}
{{- end }}
---
{{- if eq $scaling.by "cpu" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "portent.metadata" (list $ $name $name) }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "portent.name" $ }}-{{ $name }} }
  minReplicas: {{ $least }}
  maxReplicas: {{ $most }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ $scaling.cpuPercent }} }
{{- else }}
{{- if eq $name "console" }}
{{- fail "the console has no lag to scale on; scale it by cpu" }}
{{- end }}
{{- $own := printf "installation=%q" (include "portent.installation" $) }}
{{- $trigger := list (printf "sum(portent_lag_messages{%s,component=%q})" $own $name) (int $scaling.waitingMessages) }}
{{- if $byJobs }}
{{- $trigger = list (printf "max(portent_console_open_jobs{%s})" $own) 1 }}
{{- else if eq $name "ingest" }}
{{- $trigger = list (printf "sum(portent_ingest_queue_fill{%s})" $own) 0.5 }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "portent.metadata" (list $ $name $name) }}
spec:
  scaleTargetRef: { name: {{ include "portent.name" $ }}-{{ $name }} }
  minReplicaCount: {{ $least }}
  maxReplicaCount: {{ $most }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "scaling with KEDA needs keda.prometheus" $.Values.keda.prometheus | quote }}
        query: {{ first $trigger | quote }}
        threshold: {{ last $trigger | quote }}
      {{- with $.Values.keda.authentication }}
      authenticationRef: { name: {{ quote . }} }
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
