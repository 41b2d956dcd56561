apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata:
  name: traefik
  namespace: kube-system
spec:
  repo: https://traefik.github.io/charts
  chart: traefik
  version: 36.2.0
  targetNamespace: traefik
  createNamespace: true
  valuesContent: |
    deployment:
      replicas: 2
    service:
      spec:
        # Only nodes that run Traefik get traffic, which saves a hop.
        externalTrafficPolicy: Local
