{{- $this := list . "node" }}
{{- $emulated := int .Values.node.emulate }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "telewarp.name" . }}-node
  labels: {{- include "telewarp.labels" $this | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "telewarp.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "telewarp.labels" $this | nindent 8 }}
    spec:
      {{- include "telewarp.pod" . | nindent 6 }}
      # Clients reach workers directly, and the GPUs' driver knows them by the host's process ids.
      hostNetwork: true
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      terminationGracePeriodSeconds: {{ add .Values.node.drainSeconds 60 }}
      nodeSelector: {{ toJson .Values.node.nodeSelector }}
      tolerations: {{ toJson .Values.node.tolerations }}
      containers:
        - name: node
          image: {{ include "telewarp.image" (list . (ternary "node" "emulated-node" (eq $emulated 0))) | quote }}
          args:
            - node
            - --token-file=/etc/telewarp/join/join.token
            - --http=0.0.0.0:7463
            - --drain-time={{ int .Values.node.drainSeconds }}s
            {{- if $emulated }}
            - --emulate={{ $emulated }}
            {{- end }}
            {{- if .Values.metricsSecret }}
            - --metrics-token-file=/etc/telewarp/metrics/token
            {{- end }}
            {{- range $key, $value := .Values.node.labels }}
            - {{ printf "--label=%s=%v" $key $value | quote }}
            {{- end }}
            {{- range .Values.node.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "telewarp.env" . | nindent 12 }}
            - name: TELEWARP_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: TELEWARP_NODE_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          ports:
            - {name: quic, containerPort: 7461, protocol: UDP}
            - {name: http, containerPort: 7463}
          {{- include "telewarp.probes" . | nindent 10 }}
          # Without a device plug-in, only a privileged container may open the host's devices. The
          # keeper takes every privilege from workers.
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources: {{ toJson .Values.node.resources }}
          volumeMounts:
            - {name: join, mountPath: /etc/telewarp/join, readOnly: true}
            - {name: cache, mountPath: /var/cache/telewarp}
            - {name: tmp, mountPath: /tmp}
            {{- if not $emulated }}
            - {name: kfd, mountPath: /dev/kfd}
            - {name: dri, mountPath: /dev/dri}
            {{- end }}
            {{- if .Values.metricsSecret }}
            - {name: metrics, mountPath: /etc/telewarp/metrics, readOnly: true}
            {{- end }}
      volumes:
        - name: join
          secret:
            secretName: {{ quote .Values.keysSecret }}
            defaultMode: 256 # 0400
            items:
              - {key: join.token, path: join.token}
        - {name: cache, hostPath: {path: {{ quote .Values.node.cachePath }}, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
        {{- if not $emulated }}
        - {name: kfd, hostPath: {path: /dev/kfd, type: CharDevice}}
        - {name: dri, hostPath: {path: /dev/dri, type: Directory}}
        {{- end }}
        {{- with .Values.metricsSecret }}
        - {name: metrics, secret: {secretName: {{ quote . }}, defaultMode: 256}}
        {{- end }}
