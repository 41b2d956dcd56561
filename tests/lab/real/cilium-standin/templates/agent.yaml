{{- define "env" }}
- { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
- { name: NODE_IP, valueFrom: { fieldRef: { fieldPath: status.hostIP } } }
{{- with .Values.k8sServiceHost }}
- { name: KUBERNETES_SERVICE_HOST, value: {{ quote . }} }
- { name: KUBERNETES_SERVICE_PORT, value: {{ quote $.Values.k8sServicePort }} }
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cilium
spec:
  selector:
    matchLabels: { k8s-app: cilium }
  updateStrategy:
    rollingUpdate: { maxUnavailable: 2 }
  template:
    metadata:
      labels: { k8s-app: cilium }
      {{- if .Values.rollOutCiliumPods }}
      annotations:
        cilium.io/cilium-configmap-checksum: {{ toJson .Values | sha256sum | quote }}
      {{- end }}
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      serviceAccountName: cilium
      terminationGracePeriodSeconds: 1
      tolerations: [{ operator: Exists }]
      initContainers:
        - name: install-cni
          image: {{ .Values.standinImages.cniPlugins }}
          command:
            - sh
            - -ec
            - |
              cp --remove-destination /opt/cni/bin/* /host/bin/
              cp /etc/kube-flannel/05-cilium.conflist /host/net.d/
          volumeMounts:
            - { name: cni-bin, mountPath: /host/bin }
            - { name: cni-config, mountPath: /host/net.d }
            - { name: config, mountPath: /etc/kube-flannel }
      containers:
        - name: flannel
          image: {{ .Values.standinImages.flannel }}
          command: [/opt/bin/flanneld, --kube-subnet-mgr, --ip-masq, --iface=$(NODE_IP)]
          env: {{ include "env" . | indent 12 }}
          securityContext:
            capabilities: { add: [NET_ADMIN, NET_RAW] }
          volumeMounts:
            - { name: flannel, mountPath: /run/flannel }
            - { name: config, mountPath: /etc/kube-flannel }
        {{- if .Values.kubeProxyReplacement }}
        - name: kube-proxy
          image: {{ .Values.standinImages.kubeProxy }}
          command:
            - kube-proxy
            - --hostname-override=$(NODE_NAME)
            - --cluster-cidr={{ .Values.global.clusterCIDRv4 }}
            # The size of the table of connections is the host's, which all nodes share.
            - --conntrack-max-per-core=0
          env: {{ include "env" . | indent 12 }}
          securityContext: { privileged: true }
        {{- end }}
      volumes:
        - { name: cni-bin, hostPath: { path: /opt/cni/bin, type: DirectoryOrCreate } }
        - { name: cni-config, hostPath: { path: /etc/cni/net.d, type: DirectoryOrCreate } }
        - { name: flannel, hostPath: { path: /run/flannel, type: DirectoryOrCreate } }
        - { name: config, configMap: { name: cilium-config } }
