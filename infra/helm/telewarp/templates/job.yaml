{{- if .Values.job.enabled }}
{{- $this := list . "client" }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so each revision has its own.
  name: {{ include "telewarp.name" . }}-job-{{ .Release.Revision }}
  labels: {{- include "telewarp.labels" $this | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "telewarp.labels" $this | nindent 8 }}
    spec:
      {{- include "telewarp.pod" . | nindent 6 }}
      {{- include "telewarp.user" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: client
          image: {{ .Values.job.image | default (include "telewarp.image" $this) | quote }}
          command: [telewarp]
          args: {{ toStrings .Values.job.args | toJson }}
          env:
            {{- include "telewarp.env" . | nindent 12 }}
            - name: TELEWARP_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.job.tokenSecret }}, key: token}
          {{- include "telewarp.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
{{- end }}
