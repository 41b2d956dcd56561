{{- /* It does no work. It is placed as the real operator is, so that a drain or a roll meets it. */ -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cilium-operator
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: { io.cilium/app: operator }
  strategy:
    rollingUpdate:
      maxSurge: 25%
      maxUnavailable: {{ if eq (int .Values.operator.replicas) 1 }}100%{{ else }}50%{{ end }}
  template:
    metadata:
      labels: { io.cilium/app: operator }
      {{- if .Values.operator.rollOutPods }}
      annotations:
        cilium.io/cilium-configmap-checksum: {{ toJson .Values | sha256sum | quote }}
      {{- end }}
    spec:
      hostNetwork: true
      priorityClassName: system-cluster-critical
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { io.cilium/app: operator }
      tolerations:
        - { key: node-role.kubernetes.io/control-plane, operator: Exists }
        - { key: node-role.kubernetes.io/etcd, operator: Exists }
        - { key: node.kubernetes.io/not-ready, operator: Exists }
        - { key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists }
      containers:
        - { name: cilium-operator, image: {{ quote .Values.standinImages.pause }} }
