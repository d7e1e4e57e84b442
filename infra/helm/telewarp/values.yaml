image:
  # Where you pushed telewarp-scheduler, telewarp-node and telewarp-client. Required.
  registry: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullSecrets: []

# A Secret with the files that `telewarp init` makes: pool.crt, pool.key, pool.json and join.token.
keysSecret: telewarp-keys
# A Secret whose `token` opens /metrics. Without it a scheduler asks for the admin token, and a node
# answers only on loopback.
metricsSecret: ""

# text or json.
logFormat: json
# An OTLP collector, such as http://collector:4318. Nothing is traced without one.
otlpEndpoint: ""

etcd:
  # With no endpoints, etcd runs in the pod of a single scheduler, on its loopback.
  endpoints: []
  # A Secret with ca.crt, tls.crt and tls.key, for those endpoints.
  tlsSecret: ""
  image: quay.io/coreos/etcd:v3.5.21
  storage: 4Gi
  storageClass: ""

scheduler:
  # More than one needs etcd.endpoints.
  replicas: 1
  # LoadBalancer or NodePort serves clients outside the cluster. HTTP stays inside.
  serviceType: ClusterIP
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

node:
  nodeSelector:
    telewarp/node: "true"
  tolerations:
    - {key: amd.com/gpu, operator: Exists}
  # What `telewarp run --label` selects by.
  labels: {}
  # Offer this many emulated GPUs, from the image telewarp-emulated-node, and no real one.
  emulate: 0
  # How long a pod that is being replaced lets its sessions finish.
  drainSeconds: 600
  # The host's folder for translated kernels and uploads.
  cachePath: /var/cache/telewarp
  extraArgs: []
  resources: {}

# An example of a team's job. It asks Kubernetes for no GPU.
job:
  enabled: false
  # A Secret whose `token` is from `telewarp tenant add`.
  tokenSecret: telewarp-tenant
  # telewarp-client, if empty.
  image: ""
  # Such as [run, --gpus=2, --wait, --, /app/train].
  args: [doctor]
