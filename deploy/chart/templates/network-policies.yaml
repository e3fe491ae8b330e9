{{- if .Values.networkPolicy.enabled }}
{{- $dns := dict "ports" (list (dict "port" 53 "protocol" "UDP") (dict "port" 53 "protocol" "TCP")) | toJson }}
{{- $nats := dict "podSelector" (dict "matchLabels" (include "portent.selector" (list $ "nats") | fromYaml)) | toJson }}
{{- range $name, $own := include "portent.components" . | fromYaml }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "portent.metadata" (list $ $name $name) }}
spec:
  podSelector:
    matchLabels:
      {{- include "portent.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # Leave out a rule whose list of peers is empty, since Kubernetes would admit everyone.
  ingress:
    {{- with $.Values.networkPolicy.metricsFrom }}
    - from: {{ toJson . }}
      ports: [{ port: ops }]
    {{- end }}
    {{- if and $own.ports $own.ingressFrom }}
    - from: {{ toJson $own.ingressFrom }}
      ports:
        {{- range $listener, $_ := $own.ports }}
        - port: {{ $listener }}
        {{- end }}
    {{- end }}
  egress:
    - {{ $dns }}
    {{- if $.Values.nats.url }}
    - ports:
        {{- range $.Values.nats.ports }}
        - port: {{ . }}
        {{- end }}
    {{- else }}
    - { to: [{{ $nats }}], ports: [{ port: 4222 }] }
    {{- end }}
    {{- if and (eq $name "ingest") (or $.Values.access.secret (contains "oidc" $.Values.access.extra)) }}
    {{- range $.Values.access.providerEgress }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
    {{- range $own.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- if not .Values.nats.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "portent.metadata" (list $ "nats" "nats") }}
spec:
  podSelector:
    matchLabels:
      {{- include "portent.selector" (list $ "nats") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "portent.selector" (list $ "") | nindent 14 }}
      ports: [{ port: 4222 }]
    - { from: [{{ $nats }}], ports: [{ port: 6222 }] }
  egress:
    - {{ $dns }}
    - { to: [{{ $nats }}], ports: [{ port: 6222 }] }
{{- end }}
{{- end }}
