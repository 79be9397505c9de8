{{- if .Values.enable }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "gpu-metrics.name" . }}
  labels: {{- include "gpu-metrics.labels" . | nindent 4 }}
spec:
  type: {{ .Values.serviceType }}
  selector: {{- include "gpu-metrics.labels" . | nindent 4 }}
  {{- if eq .Values.serviceType "NodePort" }}
  # A node's port must answer with that node's GPUs.
  externalTrafficPolicy: Local
  {{- end }}
  ports:
    - name: metrics
      port: {{ .Values.port }}
      targetPort: metrics
      {{- if and (eq .Values.serviceType "NodePort") .Values.nodePort }}
      nodePort: {{ .Values.nodePort }}
      {{- end }}
{{- end }}
