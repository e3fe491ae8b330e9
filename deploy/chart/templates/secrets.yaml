{{- /* Generates the Secrets that the values do not name. An upgrade keeps those already generated. */}}
{{- $name := include "portent.name" . }}
{{- $namespace := .Release.Namespace }}
{{- $secrets := include "portent.secrets" . | fromYaml }}
{{- $isBundled := not .Values.nats.url }}

{{- /* The last host name of each certificate is for `kubectl port-forward`. */}}
{{- $certificates := dict }}
{{- if not .Values.tls.secret }}
{{- $hosts := list }}
{{- range list "console" "ingest" "metrics" }}
{{- $host := printf "%s-%s" $name . }}
{{- $service := printf "%s.%s.svc" $host $namespace }}
{{- $hosts = concat $hosts (list $host (printf "%s.%s" $host $namespace) $service (printf "%s.%s" $service ($.Values.clusterDomain | default "cluster.local"))) }}
{{- end }}
{{- $_ := set $certificates "tls" (append $hosts "localhost") }}
{{- end }}
{{- if and $isBundled (not .Values.nats.tlsSecret) }}
{{- $hosts := list }}
{{- range until 3 }}
{{- $hosts = append $hosts (printf "%s-nats-%d.%s-nats.%s.svc" $name . $name $namespace) }}
{{- end }}
{{- $_ := set $certificates "nats-tls" (append $hosts "localhost") }}
{{- end }}
{{- range $suffix, $hosts := $certificates }}
{{- $data := (lookup "v1" "Secret" $namespace (printf "%s-%s" $name $suffix)).data }}
{{- if not $data }}
{{- $ca := genCA (printf "%s-%s-ca" $name $suffix) 3650 }}
{{- $leaf := genSignedCert (printf "%s-%s" $name $suffix) (list "127.0.0.1" "::1") $hosts 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
{{ include "portent.metadata" (list $ "" $suffix) }}
data: {{ toJson $data }}
{{- end }}

{{- if not .Values.access.secret }}
{{- $kept := (lookup "v1" "Secret" $namespace $secrets.access).data | default dict }}
{{- $data := dict }}
{{- $file := "version = 1\n" }}
{{- range $role := list "admin" "ingest" "metrics" }}
{{- $token := get $kept $role | b64dec | default (printf "portent_%s" (randAlphaNum 40)) }}
{{- $_ := set $data $role (b64enc $token) }}
{{- $file = printf "%s\n[tokens.%s]\nrole = %q\nsha256 = %q\n" $file $role $role (sha256sum $token) }}
{{- end }}
{{- $_ := set $data "access.toml" (printf "%s\n%s" $file .Values.access.extra | b64enc) }}
---
apiVersion: v1
kind: Secret
{{ include "portent.metadata" (list $ "" "access") }}
data: {{ toJson $data }}
{{- end }}

{{- if and $isBundled (not .Values.nats.passwordsSecret) }}
{{- $kept := (lookup "v1" "Secret" $namespace $secrets.natsPasswords).data | default dict }}
---
apiVersion: v1
kind: Secret
{{ include "portent.metadata" (list $ "" "nats-passwords") }}
data:
  {{- range $user := append (keys .Values.components | sortAlpha) "maintenance" }}
  {{ $user }}: {{ get $kept $user | default (randAlpha 40 | b64enc) }}
  {{- end }}
{{- end }}
