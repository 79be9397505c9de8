{{- if .Values.enable }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpu-metrics.name" . }}
  labels: {{- include "gpu-metrics.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpu-metrics.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpu-metrics.labels" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # The maps are keyed by the host's pids.
      hostPID: {{ .Values.bridge.enabled }}
      nodeSelector:
        {{- range $label, $value := .Values.nodeSelector }}
        {{ $label | quote }}: {{ $value | toString | quote }}
        {{- end }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: exporter
          {{- include "gpu-metrics.container" . | nindent 10 }}
          args:
            - exporter
            - --bind=0.0.0.0
            - --port={{ .Values.port }}
            - --names={{ .Values.names }}
            {{- if .Values.configMap }}
            - --config=/etc/metrics/config.json
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- if .Values.configMap }}
            - {name: config, mountPath: /etc/metrics, readOnly: true}
            {{- end }}
        {{- if .Values.bridge.enabled }}
        - name: bridge
          {{- include "gpu-metrics.container" . | nindent 10 }}
          args:
            - bridge
            - --poll-interval={{ .Values.bridge.pollInterval }}
            - --keep-pins
          resources: {{ toJson .Values.bridge.resources }}
          volumeMounts:
            - {name: bpf, mountPath: /sys/fs/bpf}
        {{- end }}
      volumes:
        # The folder, because the kubelet makes its socket anew at each start.
        - name: pod-resources
          hostPath: {path: {{ quote .Values.podResourcesFolder }}, type: Directory}
        {{- with .Values.configMap }}
        - name: config
          configMap: {name: {{ quote . }}}
        {{- end }}
        {{- if .Values.bridge.enabled }}
        - name: bpf
          hostPath: {path: /sys/fs/bpf, type: Directory}
        {{- end }}
{{- end }}
