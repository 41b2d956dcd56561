"""etcd: its members, the bootstrap data, snapshots and the cluster reset."""
