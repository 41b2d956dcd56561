# RKE2's custom kinds and the type of each field of their spec; ~ is any type.
Addon:
  group: k3s.cattle.io
  spec: {source: string, checksum: string}
HelmChartConfig:
  group: helm.cattle.io
  spec: &shared
    failurePolicy: string
    forceConflicts: ~
    serverSide: ~
    values: ~
    valuesContent: string
    valuesSecrets: ~
HelmChart:
  group: helm.cattle.io
  spec:
    <<: *shared
    authSecret: ~
    backOffLimit: integer
    bootstrap: boolean
    chart: string
    chartContent: string
    createNamespace: boolean
    dockerRegistrySecret: ~
    jobImage: string
    repo: string
    repoCA: string
    set: ~
    takeOwnership: boolean
    targetNamespace: string
    timeout: string
    version: string
