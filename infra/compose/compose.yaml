# A pool on one machine. docs/deploying.md has the commands.
#
#   --profile emulated   a node with two emulated GPUs
#   --profile gpu        a node with this machine's AMD GPUs

name: telewarp

x-build: &build
  context: ../..
  dockerfile: infra/docker/Dockerfile

x-unprivileged: &unprivileged
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  depends_on: [scheduler]
  restart: unless-stopped
  # Longer than the drain.
  stop_grace_period: 11m
  read_only: true
  tmpfs: [/tmp]
  volumes:
    - join:/var/lib/telewarp/join:ro
    - cache:/var/cache/telewarp
  # The keeper gives each job namespaces, a root and a user of its own, and then its own seccomp
  # filter. Docker's profiles forbid the mounts that this takes.
  cap_drop: [ALL]
  cap_add: [SYS_ADMIN, SETUID, SETGID, KILL]
  security_opt: ["no-new-privileges:true", "seccomp=unconfined", "apparmor=unconfined"]

x-node-settings: &node-settings
  TELEWARP_TOKEN_FILE: /var/lib/telewarp/join/join.token
  TELEWARP_NODE_DRAIN_TIME: 10m

services:
  # Makes the pool's keys once, and puts the join token where nodes see nothing else.
  keys:
    <<: *unprivileged
    build: {<<: *build, target: scheduler}
    network_mode: none
    working_dir: /var/lib/telewarp
    entrypoint: [sh, -ec]
    command:
      - |
        test -e keys/pool.json || telewarp init keys
        test -e join/join.token || install -m 644 keys/join.token join/
    volumes:
      - keys:/var/lib/telewarp/keys
      - join:/var/lib/telewarp/join

  # The scheduler shares this container's network, so etcd can stay on a loopback that no worker has.
  etcd:
    <<: *unprivileged
    image: quay.io/coreos/etcd:v3.5.21
    restart: unless-stopped
    command:
      - etcd
      - --data-dir=/var/lib/etcd
      - --listen-client-urls=http://127.0.0.1:2379
      - --advertise-client-urls=http://127.0.0.1:2379
      - --auto-compaction-retention=1h
    volumes:
      - etcd:/var/lib/etcd
    networks:
      default:
        aliases: [scheduler]
    ports:
      - 7460:7460/udp
      - 127.0.0.1:7462:7462

  scheduler:
    <<: *unprivileged
    build: {<<: *build, target: scheduler}
    restart: unless-stopped
    network_mode: service:etcd
    depends_on:
      keys: {condition: service_completed_successfully}
      etcd: {condition: service_started, restart: true}
    command: [scheduler, --keys=/var/lib/telewarp/keys, --etcd=127.0.0.1:2379, --http=0.0.0.0:7462]
    # For `docker compose exec scheduler telewarp ...`, and the health check.
    environment:
      TELEWARP_POOL: 127.0.0.1
      TELEWARP_TOKEN_FILE: /var/lib/telewarp/keys/admin.token
    healthcheck:
      test: [CMD, telewarp, status]
      interval: 10s
    volumes:
      - keys:/var/lib/telewarp/keys:ro

  emulated-node:
    <<: *node
    profiles: [emulated]
    build: {<<: *build, target: emulated-node}
    init: true
    command: [node, --name=emulated, --emulate=2, --http=0.0.0.0:7463]
    environment:
      <<: *node-settings
      TELEWARP_POOL: scheduler

  node:
    <<: *node
    profiles: [gpu]
    build: {<<: *build, target: node}
    network_mode: host
    # The GPUs' driver knows workers by the host's process ids.
    pid: host
    devices: [/dev/kfd, /dev/dri]
    ulimits: {memlock: -1}
    command: [node, --http=127.0.0.1:7463]
    environment:
      <<: *node-settings
      TELEWARP_POOL: 127.0.0.1
      # An address of this machine that clients reach. The default serves only the client below.
      TELEWARP_NODE_ADVERTISE: ${ADVERTISE:-host.docker.internal}

  client:
    <<: *unprivileged
    profiles: [client]
    build: {<<: *build, target: client}
    tmpfs: [/tmp]
    extra_hosts: ["host.docker.internal:host-gateway"]
    command: [doctor]
    environment:
      TELEWARP_POOL: scheduler
      TELEWARP_TOKEN: ${TELEWARP_TOKEN:-}

volumes:
  cache:
  etcd:
  join:
  keys:
