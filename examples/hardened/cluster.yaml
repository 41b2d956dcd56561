# Three servers and two agents on Infomaniak, with RKE2's CIS profile, encrypted traffic between the
# nodes, and CPU and memory reserved for the control plane.
name: demo
provider: infomaniak

access:
  # Put the public address or the range that you connect from here. The Kubernetes API admits the
  # same, unless `api` gives others.
  ssh: [YOUR_ADDRESS]

rke2_config:
  profile: cis

cilium_values:
  encryption: { enabled: true }

control_plane_resources:
  kube-apiserver:
    requests: { cpu: 500m, memory: 1Gi }
  etcd:
    requests: { cpu: 250m, memory: 512Mi }

servers:
  - name: server
    count: 3
    flavor: a2-ram4-disk0
    zones: all
    boot_volume: { size: 10 }
    rke2_volume: { size: 20 }

agents:
  - name: pool
    count: 2
    flavor: a4-ram16-disk0
    zones: all
    boot_volume: { size: 10 }
    rke2_volume: { size: 40 }
