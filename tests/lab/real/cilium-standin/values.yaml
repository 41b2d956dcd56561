# The values that the stand-in acts on, with the real chart's defaults.
# Any other value only reaches the ConfigMap.
kubeProxyReplacement: false
k8sServiceHost: ""
k8sServicePort: ""
MTU: 0
rollOutCiliumPods: false
operator:
  replicas: 2
  rollOutPods: false
