{{- define "portent.name" -}}
{{ ternary .Release.Name (printf "%s-portent" .Release.Name) (contains "portent" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{/* The value of the label `installation` on this release's metrics. */}}
{{- define "portent.installation" -}}
{{ .Release.Namespace }}/{{ include "portent.name" . }}
{{- end }}

{{/* portent.selector and portent.labels take a list: the root context, and a component's name or "". */}}
{{- define "portent.selector" -}}
app.kubernetes.io/name: portent
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "portent.labels" -}}
{{ include "portent.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* An object's metadata. Takes the root context, a component's name and the suffix of the object's name. */}}
{{- define "portent.metadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ include "portent.name" $root }}-{{ last . }}
  namespace: {{ $root.Release.Namespace }}
  labels:
    {{- include "portent.labels" (list $root (index . 1)) | nindent 4 }}
{{- end }}

{{/* Each component's values merged over `defaults`, with its ports, as YAML. */}}
{{- define "portent.components" -}}
{{- $ports := dict "ingest" (dict "http" 7401 "tcp" 7402 "grpc" 7403) "console" (dict "api" 7400) -}}
{{- range $name, $own := .Values.components }}
{{ $name }}: {{ mergeOverwrite (deepCopy $.Values.defaults) (deepCopy $own) (dict "ports" (get $ports $name | default dict)) | toJson }}
{{- end }}
{{- end }}

{{/* The names of the Secrets, whether given or generated, as YAML. */}}
{{- define "portent.secrets" -}}
{{- $name := include "portent.name" . -}}
{{- $isBundled := not .Values.nats.url -}}
tls: {{ .Values.tls.secret | default (printf "%s-tls" $name) | quote }}
access: {{ .Values.access.secret | default (printf "%s-access" $name) | quote }}
natsTls: {{ .Values.nats.tlsSecret | default (ternary (printf "%s-nats-tls" $name) "" $isBundled) | quote }}
natsPasswords: {{ .Values.nats.passwordsSecret | default (ternary (printf "%s-nats-passwords" $name) "" $isBundled) | quote }}
{{- end }}

{{/* The URLs of the bundled NATS servers. Takes the root context, a scheme and a port. */}}
{{- define "portent.natsServers" -}}
{{- $name := printf "%s-nats" (include "portent.name" (first .)) -}}
{{- range $node := until 3 -}}
{{ if $node }},{{ end }}{{ index $ 1 }}://{{ $name }}-{{ $node }}.{{ $name }}.{{ (first $).Release.Namespace }}.svc:{{ last $ }}
{{- end }}
{{- end }}

{{/* Converts a size such as 10Gi or "1 GB" to a number of bytes. */}}
{{- define "portent.bytes" -}}
{{- $units := dict "M" 1000000 "G" 1000000000 "T" 1000000000000 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{ mul (regexFind "[0-9]+" . | atoi) (get $units (regexFind "[MGT]i?" .)) }}
{{- end }}

{{/* The bytes that all NATS streams reserve, counted in sixteenths of `streamSize`: 76 with a minimum of 64 KiB each, and 41 with a minimum of 4 MiB. */}}
{{- define "portent.streamBytes" -}}
{{- $sixteenth := div (include "portent.bytes" .Values.streamSize | int64) 16 -}}
{{ add (mul 76 (max $sixteenth 65536)) (mul 41 (max $sixteenth 4194304)) }}
{{- end }}

{{/* The part of the pod spec that all pods share. Takes the root context, a component's name and its values. */}}
{{- define "portent.pod" -}}
{{- $values := last . -}}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: 40
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
topologySpreadConstraints:
  {{- range $key, $strictness := dict "kubernetes.io/hostname" ($values.spread | default (first .).Values.defaults.spread) "topology.kubernetes.io/zone" "ScheduleAnyway" }}
  - topologyKey: {{ $key }}
    maxSkew: 1
    whenUnsatisfiable: {{ $strictness }}
    labelSelector:
      matchLabels:
        {{- include "portent.selector" (initial $) | nindent 8 }}
  {{- end }}
{{- end }}

{{- define "portent.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* A PodDisruptionBudget. Takes the root context and a component's name. */}}
{{- define "portent.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "portent.metadata" (append . (last .)) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "portent.selector" . | nindent 6 }}
{{- end }}
