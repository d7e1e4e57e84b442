{{/* What the release's objects are named after. It leaves room for a suffix. */}}
{{- define "telewarp.name" -}}
{{- .Release.Name | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{/* These three take a list of the root context and a component's name. */}}
{{- define "telewarp.selector" -}}
app.kubernetes.io/name: telewarp
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "telewarp.labels" -}}
{{ include "telewarp.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "telewarp.image" -}}
{{- $image := (first .).Values.image -}}
{{- $registry := required "set image.registry to where you pushed Telewarp's images" $image.registry -}}
{{- printf "%s/telewarp-%s:%v" $registry (last .) ($image.tag | default (first .).Chart.AppVersion) -}}
{{- end }}

{{/* Service links are off: for a release named telewarp they would be TELEWARP_* variables. */}}
{{- define "telewarp.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
{{- end }}

{{- define "telewarp.user" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "telewarp.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "telewarp.env" -}}
- name: TELEWARP_POOL
  value: {{ include "telewarp.name" . }}-scheduler.{{ .Release.Namespace }}.svc
- name: TELEWARP_LOG_FORMAT
  value: {{ quote .Values.logFormat }}
{{- with .Values.otlpEndpoint }}
- name: OTEL_EXPORTER_OTLP_ENDPOINT
  value: {{ quote . }}
{{- end }}
{{- end }}

{{- define "telewarp.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}
