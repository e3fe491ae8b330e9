{{- $secrets := include "portent.secrets" . | fromYaml }}
{{- if and .Values.nats.credentialsSecret (or (not .Values.nats.url) .Values.nats.passwordsSecret) }}
{{- fail "nats.credentialsSecret goes with nats.url, in place of nats.passwordsSecret" }}
{{- end }}
{{- range $name, $own := include "portent.components" . | fromYaml }}

{{- /* Each volume is mounted at /etc/portent/VOLUME, and environment variables name its files. */}}
{{- $volumes := dict "tls" (dict "secret" (dict "secretName" $secrets.tls)) }}
{{- $_ := set $volumes "access" (dict "secret" (dict "secretName" $secrets.access "items" (list (dict "key" "access.toml" "path" "access.toml")))) }}
{{- $files := dict "PORTENT_TLS_CERT" "tls/tls.crt" "PORTENT_TLS_KEY" "tls/tls.key" "PORTENT_ACCESS" "access/access.toml" }}
{{- with $secrets.natsTls }}
{{- $_ := set $volumes "nats-ca" (dict "secret" (dict "secretName" . "items" (list (dict "key" "ca.crt" "path" "ca.crt")))) }}
{{- $_ := set $files "PORTENT_NATS_CA" "nats-ca/ca.crt" }}
{{- end }}
{{- with $.Values.nats.credentialsSecret }}
{{- $_ := set $volumes "nats" (dict "secret" (dict "secretName" . "items" (list (dict "key" (printf "%s.creds" $name) "path" "user.creds")))) }}
{{- $_ := set $files "PORTENT_NATS_CREDS" "nats/user.creds" }}
{{- end }}
{{- with and (eq $name "ingest") ($.Values.mqtt).tlsSecret }}
{{- $_ := set $volumes "mqtt" (dict "secret" (dict "secretName" .)) }}
{{- $_ := merge $files (dict "PORTENT_MQTT_CERT" "mqtt/tls.crt" "PORTENT_MQTT_KEY" "mqtt/tls.key") }}
{{- end }}
{{- if and (eq $name "alarm-sink") $.Values.destinations.secret }}
{{- $_ := set $volumes "destinations" (dict "secret" (dict "secretName" $.Values.destinations.secret)) }}
{{- $_ := set $files "PORTENT_DESTINATIONS" "destinations/destinations.toml" }}
{{- end }}
{{- range list
  (list "console" $.Values.rules "PORTENT_RULES_DIR" "rules")
  (list "console" $.Values.catalog "PORTENT_CATALOG_FILE" "catalog/catalog.toml")
  (list "ingest" $.Values.mapping "PORTENT_MAPPING" "mapping/mapping.toml")
  (list $name $.Values.trustedCertificates "SSL_CERT_FILE" "trusted/ca.crt") }}
{{- if and (eq $name (first .)) (index . 1).configMap }}
{{- $_ := set $volumes (first (splitList "/" (last .))) (dict "configMap" (dict "name" (index . 1).configMap)) }}
{{- $_ := set $files (index . 2) (last .) }}
{{- end }}
{{- end }}

{{- $settings := dict
  "PORTENT_NATS" ($.Values.nats.url | default (include "portent.natsServers" (list $ "tls" 4222)))
  "PORTENT_NATS_DOMAIN" (and $.Values.nats.url $.Values.nats.domain)
  "PORTENT_PREFIX" $.Values.prefix
  "PORTENT_KEY_FIELD" $.Values.keyField
  "PORTENT_PARTITIONS" (toString $.Values.partitions)
  "PORTENT_CLOCK" $.Values.clock
  "PORTENT_STREAM_SIZE" $.Values.streamSize
  "PORTENT_JOURNAL_SIZE" $.Values.journalSize
  "PORTENT_LOG_LEVEL" $.Values.logLevel
  "PORTENT_OTLP_ENDPOINT" $.Values.otlpEndpoint }}
{{- $ports := merge (dict "ops" 7409) $own.ports }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "portent.metadata" (list $ $name $name) }}
spec:
  {{- if $.Values.paused }}
  replicas: 0
  {{- else if eq $own.autoscaling.by "none" }}
  replicas: {{ min $own.replicas $.Values.partitions }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "portent.selector" (list $ $name) | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "portent.labels" (list $ $name) | nindent 8 }}
      {{- with $own.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "portent.pod" (list $ $name $own) | nindent 6 }}
      containers:
        - name: {{ $name }}
          image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [serve, {{ $name }}]
          {{- include "portent.containerSecurity" $ | nindent 10 }}
          resources: {{ toJson $own.resources }}
          env:
            {{- range $variable, $value := $settings }}
            {{- if $value }}
            - { name: {{ $variable }}, value: {{ quote $value }} }
            {{- end }}
            {{- end }}
            {{- range $listener, $port := $ports }}
            - { name: PORTENT_{{ upper $listener }}_LISTEN, value: "[::]:{{ $port }}" }
            {{- end }}
            {{- range $variable, $file := $files }}
            - { name: {{ $variable }}, value: /etc/portent/{{ $file }} }
            {{- end }}
            {{- with $secrets.natsPasswords }}
            - { name: PORTENT_NATS_USER, value: {{ $.Values.prefix }}-{{ $name }} }
            - name: PORTENT_NATS_PASSWORD
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: {{ $name }} }
            {{- end }}
            {{- range $own.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            {{- range $listener, $port := $ports }}
            - { name: {{ $listener }}, containerPort: {{ $port }} }
            {{- end }}
          readinessProbe:
            httpGet: { path: /readyz, port: ops, scheme: HTTPS }
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: ops, scheme: HTTPS }
            timeoutSeconds: 5
            failureThreshold: 6
          {{- if $own.ports }}
          # Gives the Service time to stop routing to this pod.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          {{- end }}
          volumeMounts:
            {{- range $volume, $_ := $volumes }}
            - { name: {{ $volume }}, mountPath: /etc/portent/{{ $volume }}, readOnly: true }
            {{- end }}
      volumes:
        {{- range $volume, $source := $volumes }}
        - {{ merge (dict "name" $volume) $source | toJson }}
        {{- end }}
---
{{ include "portent.disruptionBudget" (list $ $name) }}
{{- end }}
