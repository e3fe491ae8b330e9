{{- $secrets := include "portent.secrets" . | fromYaml }}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor }}
{{- if and .Values.access.secret (not $monitoring.tokenSecret) }}
{{- fail "with access.secret, the ServiceMonitor needs monitoring.tokenSecret" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "portent.metadata" (list $ "" "metrics") }}
    {{- with $monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "portent.selector" (list $ "metrics") | nindent 6 }}
  endpoints:
    - port: ops
      interval: 15s
      scheme: https
      tlsConfig:
        serverName: {{ include "portent.name" . }}-metrics.{{ .Release.Namespace }}.svc
        ca:
          secret: { name: {{ quote $secrets.tls }}, key: ca.crt }
      authorization:
        credentials: { name: {{ $monitoring.tokenSecret | default $secrets.access | quote }}, key: metrics }
      relabelings:
        - { targetLabel: installation, replacement: {{ include "portent.installation" . | quote }} }
        - { targetLabel: component, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component] }
{{- end }}
{{- if and $monitoring.alertRules (not .Values.paused) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "portent.metadata" (list $ "" "alerts") }}
    {{- with $monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `installation=~".+"` (printf "installation=%q" (include "portent.installation" .)) | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "portent.metadata" (list $ "" "dashboard") }}
    grafana_dashboard: "1"
data:
  portent.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
