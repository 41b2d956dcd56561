apiVersion: v1
kind: ConfigMap
metadata:
  name: app
data:
  domain: ${DOMAIN}
  token: ${TOKEN}
  other: ${OTHER}
