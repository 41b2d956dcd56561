apiVersion: v1
kind: ConfigMap
metadata:
  name: cilium-config
data:
  values.json: {{ toJson .Values | quote }}
  {{- /* Like Cilium, flannel takes the MTU of the nodes' network and subtracts VXLAN's 50 bytes. */}}
  {{- $backend := dict "Type" "vxlan" "Port" 8472 }}
  {{- with .Values.MTU }}{{ $_ := set $backend "MTU" . }}{{ end }}
  net-conf.json: {{ dict "Network" .Values.global.clusterCIDRv4 "Backend" $backend | toJson | quote }}
  05-cilium.conflist: |
    {
      "name": "cilium-standin",
      "cniVersion": "0.3.1",
      "plugins": [
        { "type": "flannel", "delegate": { "hairpinMode": true, "isDefaultGateway": true } },
        { "type": "portmap", "capabilities": { "portMappings": true } }
      ]
    }
