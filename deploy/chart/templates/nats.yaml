{{- define "portent.natsConfig" -}}
server_name: $POD_NAME
pid_file: "/var/run/nats/nats.pid"
# With 0.0.0.0, nats-server listens on IPv6 as well.
listen: 0.0.0.0:4222
https: 0.0.0.0:8222
tls { cert_file: "/etc/nats/tls/tls.crt", key_file: "/etc/nats/tls/tls.key" }

jetstream {
  store_dir: "/data"
  max_file_store: {{ .Values.nats.bundled.maxFileStore }}
  sync_interval: {{ quote .Values.nats.bundled.syncInterval }}
}

cluster {
  name: {{ include "portent.name" . | quote }}
  listen: 0.0.0.0:6222
  no_advertise: true
  routes: {{ include "portent.natsServers" (list . "nats" 6222) | splitList "," | toJson }}
  # A server may join the cluster only if its certificate names a host in `routes`.
  tls {
    cert_file: "/etc/nats/tls/tls.crt"
    key_file: "/etc/nats/tls/tls.key"
    ca_file: "/etc/nats/tls/ca.crt"
    verify_cert_and_check_known_urls: true
  }
}

accounts {
  portent {
    jetstream: enabled
    users: [
      {{- range $user := append (keys .Values.components | sortAlpha) "maintenance" }}
      {{- $file := printf "files/nats-permissions/%s.json" $user }}
      {
        user: "{{ $.Values.prefix }}-{{ $user }}"
        password: $PASSWORD_{{ upper $user | replace "-" "_" }}
        permissions: {{ $.Files.Get $file | required (printf "the chart lacks %s" $file) | replace "portent" $.Values.prefix | indent 8 | trim }}
      }
      {{- end }}
    ]
  }
}
{{- end }}

{{- if not .Values.nats.url }}
{{- $name := printf "%s-nats" (include "portent.name" .) }}
{{- $secrets := include "portent.secrets" . | fromYaml }}
{{- $own := .Values.nats.bundled }}
{{- $reservable := include "portent.bytes" $own.maxFileStore | int64 }}
{{- $needed := include "portent.streamBytes" . | int64 }}
{{- if gt $needed $reservable }}
{{- fail (printf "a streamSize of %s takes %dMi in all, and nats.bundled.maxFileStore is %s; lower the first, or raise the second and nats.bundled.storage" .Values.streamSize (div (add $needed 1048575) 1048576) $own.maxFileStore) }}
{{- end }}
{{- if gt $reservable (include "portent.bytes" $own.storage | int64) }}
{{- fail (printf "nats.bundled.maxFileStore is %s, and nats.bundled.storage only %s" $own.maxFileStore $own.storage) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
{{ include "portent.metadata" (list $ "nats" "nats") }}
data:
  nats.conf: |
    {{- include "portent.natsConfig" . | nindent 4 }}
---
apiVersion: v1
kind: Service
{{ include "portent.metadata" (list $ "nats" "nats") }}
spec:
  clusterIP: None
  # The servers must find each other by DNS before any of them can be ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "portent.selector" (list $ "nats") | nindent 4 }}
  # In NATS the server speaks first, so a service mesh must not try to detect the protocol.
  ports:
    - { name: clients, port: 4222, appProtocol: tcp }
    - { name: routes, port: 6222, appProtocol: tcp }
---
apiVersion: apps/v1
kind: StatefulSet
{{ include "portent.metadata" (list $ "nats" "nats") }}
spec:
  replicas: 3
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "portent.selector" (list $ "nats") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "portent.selector" (list $ "nats") | nindent 8 }}
      annotations:
        checksum/config: {{ include "portent.natsConfig" . | sha256sum }}
    spec:
      {{- include "portent.pod" (list $ "nats" $own) | nindent 6 }}
      {{- if $own.separateNodes }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "portent.selector" (list $ "nats") | nindent 18 }}
      {{- end }}
      # Lets the reloader send a signal to the server.
      shareProcessNamespace: true
      containers:
        - name: nats
          image: {{ quote $own.image }}
          args: [--config, /etc/nats/config/nats.conf]
          {{- include "portent.containerSecurity" $ | nindent 10 }}
          resources: {{ toJson $own.resources }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            {{- range $user := append (keys .Values.components | sortAlpha) "maintenance" }}
            - name: PASSWORD_{{ upper $user | replace "-" "_" }}
              valueFrom:
                secretKeyRef: { name: {{ quote $secrets.natsPasswords }}, key: {{ $user }} }
            {{- end }}
          ports:
            - { name: clients, containerPort: 4222 }
            - { name: routes, containerPort: 6222 }
            - { name: monitor, containerPort: 8222 }
          # A rolling update waits for this probe, which passes once every stream has caught up.
          startupProbe:
            httpGet: { path: /healthz, port: monitor, scheme: HTTPS }
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            httpGet: { path: "/healthz?js-server-only=true", port: monitor, scheme: HTTPS }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: "/healthz?js-enabled-only=true", port: monitor, scheme: HTTPS }
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - { name: config, mountPath: /etc/nats/config, readOnly: true }
            - { name: tls, mountPath: /etc/nats/tls, readOnly: true }
            - { name: pid, mountPath: /var/run/nats }
            - { name: data, mountPath: /data }
        - name: reloader
          image: {{ $own.reloaderImage | default "natsio/nats-server-config-reloader:0.24.0" | quote }}
          args: [-pid, /var/run/nats/nats.pid, -config, /etc/nats/tls/tls.crt, -config, /etc/nats/tls/tls.key, -config, /etc/nats/tls/ca.crt]
          {{- include "portent.containerSecurity" $ | nindent 10 }}
          resources:
            requests: { cpu: 10m, memory: 16Mi }
            limits: { memory: 64Mi }
          volumeMounts:
            - { name: tls, mountPath: /etc/nats/tls, readOnly: true }
            - { name: pid, mountPath: /var/run/nats, readOnly: true }
      volumes:
        - { name: pid, emptyDir: {} }
        - { name: config, configMap: { name: {{ $name }} } }
        - { name: tls, secret: { secretName: {{ quote $secrets.natsTls }} } }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $own.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ $own.storage }} }
---
{{ include "portent.disruptionBudget" (list $ "nats") }}
{{- end }}
