{{- range $name, $own := include "portent.components" . | fromYaml }}
{{- if $own.ports }}
---
apiVersion: v1
kind: Service
{{ include "portent.metadata" (list $ $name $name) }}
  {{- with $own.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $own.service.type }}
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "portent.selector" (list $ $name) | nindent 4 }}
  # Without appProtocol, Istio would take the ports `http` and `grpc` for plaintext ports.
  ports:
    {{- range $listener, $port := $own.ports }}
    - { name: {{ $listener }}, port: {{ $port }}, targetPort: {{ $listener }}, appProtocol: {{ ternary "https" "tls" (has $listener (list "api" "http")) }} }
    {{- end }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
{{ include "portent.metadata" (list $ "metrics" "metrics") }}
spec:
  clusterIP: None
  # Pods that are not ready must be scraped too: their metrics say why.
  publishNotReadyAddresses: true
  selector:
    {{- include "portent.selector" (list $ "") | nindent 4 }}
  ports:
    - { name: ops, port: 7409, targetPort: ops, appProtocol: https }
