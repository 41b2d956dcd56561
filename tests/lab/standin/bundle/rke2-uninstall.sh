#!/bin/sh
prefix=$(dirname "$(dirname "$(readlink -f "$0")")")
"$prefix/bin/rke2-killall.sh"
systemctl disable rke2-server.service rke2-agent.service
rm -rf "$prefix"/lib/systemd/system/rke2-* "$prefix"/bin/rke2* "$prefix/share/rke2"
systemctl daemon-reload
rm -rf /etc/rancher/rke2 /etc/rancher/node /var/lib/kubelet /var/lib/rancher/rke2
