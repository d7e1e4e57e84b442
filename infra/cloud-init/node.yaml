#cloud-config
# Joins a rented GPU server to a pool at its first boot. Its image must be Debian or Ubuntu, with
# the amdgpu driver and ROCm. Fill in the four values between @ signs; docs/deploying.md shows how.

write_files:
  - path: /etc/telewarp/join.token
    permissions: "0600"
    content: |
      @JOIN_TOKEN@
  - path: /etc/telewarp/node.env
    permissions: "0644"
    content: |
      TELEWARP_POOL=@POOL@
      TELEWARP_NODE_HTTP=127.0.0.1:7463
  - path: /usr/local/sbin/telewarp-join
    permissions: "0755"
    content: |
      #!/bin/sh
      set -eu
      package=$(mktemp --suffix=.deb)
      trap 'rm -f "$package"' EXIT
      curl --fail --silent --show-error --location --retry 5 --output "$package" '@PACKAGE_URL@'
      echo "@PACKAGE_SHA256@  $package" | sha256sum --check --quiet
      # Keeps the node.env above in place of the package's.
      DEBIAN_FRONTEND=noninteractive apt-get install --yes \
        -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confold "$package"
      systemctl enable --now telewarp-node

package_update: true
packages: [curl]

runcmd:
  - [/usr/local/sbin/telewarp-join]
