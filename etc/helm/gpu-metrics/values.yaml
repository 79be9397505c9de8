# false removes all that the chart made.
enable: true

# Build it from etc/Containerfile, and push it where your nodes can pull it.
image: localhost/gpu-metrics:latest
imagePullPolicy: IfNotPresent
imagePullSecrets: []

port: 5000
# ClusterIP or NodePort.
serviceType: ClusterIP
# With NodePort. 0 lets Kubernetes choose.
nodePort: 32500

# Choose the nodes with GPUs: elsewhere the exporter exits.
nodeSelector: {}
tolerations: []
# `nvidia`, where NVIDIA's container runtime is not the default.
runtimeClassName: ""
resources: {}

# The name of a ConfigMap in this namespace, with the key config.json.
configMap: ""
# amd or dcgm: whose metric names to use, for GPUs of either vendor.
names: amd
podResourcesFolder: /var/lib/kubelet/pod-resources

# It needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  # Or pod and namespace would be the exporter's own, and not those of the pod on the GPU.
  honorLabels: true
  labels: {}
  relabelings: []

# A sidecar that keeps the BPF maps for Inspektor Gadget.
bridge:
  enabled: false
  pollInterval: 100ms
  resources: {}
