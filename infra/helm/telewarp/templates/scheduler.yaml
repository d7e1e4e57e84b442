{{- $name := include "telewarp.name" . }}
{{- $this := list . "scheduler" }}
{{- $ownEtcd := empty .Values.etcd.endpoints }}
{{- if and $ownEtcd (gt (int .Values.scheduler.replicas) 1) }}
{{- fail "several schedulers need an etcd that they share; set etcd.endpoints" }}
{{- end }}
{{- if and $ownEtcd .Values.etcd.tlsSecret }}
{{- fail "etcd.tlsSecret is for an etcd of your own; set etcd.endpoints" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-scheduler
  labels: {{- include "telewarp.labels" $this | nindent 4 }}
spec:
  replicas: {{ int .Values.scheduler.replicas }}
  strategy:
    type: {{ ternary "Recreate" "RollingUpdate" $ownEtcd }}
  selector:
    matchLabels: {{- include "telewarp.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "telewarp.labels" $this | nindent 8 }}
    spec:
      {{- include "telewarp.pod" . | nindent 6 }}
      {{- include "telewarp.user" . | nindent 6 }}
      nodeSelector: {{ toJson .Values.scheduler.nodeSelector }}
      tolerations: {{ toJson .Values.scheduler.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "telewarp.selector" $this | nindent 14 }}
      containers:
        - name: scheduler
          image: {{ include "telewarp.image" $this | quote }}
          args:
            - scheduler
            - --keys=/etc/telewarp/keys
            - --http=0.0.0.0:7462
            - {{ printf "--etcd=%s" (join "," .Values.etcd.endpoints | default "127.0.0.1:2379") | quote }}
            {{- if .Values.etcd.tlsSecret }}
            - --etcd-ca=/etc/telewarp/etcd/ca.crt
            - --etcd-cert=/etc/telewarp/etcd/tls.crt
            - --etcd-key=/etc/telewarp/etcd/tls.key
            {{- end }}
            {{- if .Values.metricsSecret }}
            - --metrics-token-file=/etc/telewarp/metrics/token
            {{- end }}
            {{- range .Values.scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{- include "telewarp.env" . | nindent 12 }}
          ports:
            - {name: quic, containerPort: 7460, protocol: UDP}
            - {name: http, containerPort: 7462}
          {{- include "telewarp.probes" . | nindent 10 }}
          {{- include "telewarp.unprivileged" . | nindent 10 }}
          resources: {{ toJson .Values.scheduler.resources }}
          volumeMounts:
            - {name: keys, mountPath: /etc/telewarp/keys, readOnly: true}
            {{- if .Values.etcd.tlsSecret }}
            - {name: etcd-tls, mountPath: /etc/telewarp/etcd, readOnly: true}
            {{- end }}
            {{- if .Values.metricsSecret }}
            - {name: metrics, mountPath: /etc/telewarp/metrics, readOnly: true}
            {{- end }}
        {{- if $ownEtcd }}
        - name: etcd
          image: {{ quote .Values.etcd.image }}
          command:
            - etcd
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=http://127.0.0.1:2379
            - --advertise-client-urls=http://127.0.0.1:2379
            - --auto-compaction-retention=1h
          {{- include "telewarp.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: etcd, mountPath: /var/lib/etcd}
        {{- end }}
      volumes:
        - name: keys
          secret:
            secretName: {{ quote .Values.keysSecret }}
            items:
              - {key: pool.crt, path: pool.crt}
              - {key: pool.key, path: pool.key}
              - {key: pool.json, path: pool.json}
        {{- with .Values.etcd.tlsSecret }}
        - {name: etcd-tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.metricsSecret }}
        - {name: metrics, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if $ownEtcd }}
        - {name: etcd, persistentVolumeClaim: {claimName: {{ $name }}-etcd}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-etcd
  labels: {{- include "telewarp.labels" $this | nindent 4 }}
  annotations:
    # It holds the tenants and their usage.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.etcd.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.etcd.storage }}}
{{- end }}
