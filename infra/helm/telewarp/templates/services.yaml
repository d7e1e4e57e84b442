{{- $this := list . "scheduler" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "telewarp.name" . }}-scheduler
  labels: {{- include "telewarp.labels" $this | nindent 4 }}
spec:
  type: {{ .Values.scheduler.serviceType }}
  selector: {{- include "telewarp.selector" $this | nindent 4 }}
  ports:
    - {name: quic, port: 7460, targetPort: quic, protocol: UDP}
---
# Apart from the one above, so that exposing the pool does not expose plain HTTP.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "telewarp.name" . }}-http
  labels: {{- include "telewarp.labels" $this | nindent 4 }}
spec:
  selector: {{- include "telewarp.selector" $this | nindent 4 }}
  ports:
    - {name: http, port: 7462, targetPort: http}
