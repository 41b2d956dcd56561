"""What RKE2 deploys into the cluster: manifests, Helm charts and add-ons."""
