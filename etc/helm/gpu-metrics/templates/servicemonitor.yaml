{{- if and .Values.enable .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "gpu-metrics.name" . }}
  labels:
    {{- include "gpu-metrics.labels" . | nindent 4 }}
    {{- range $label, $value := .Values.serviceMonitor.labels }}
    {{ $label | quote }}: {{ $value | toString | quote }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "gpu-metrics.labels" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
      honorLabels: {{ .Values.serviceMonitor.honorLabels }}
      relabelings: {{ toJson .Values.serviceMonitor.relabelings }}
{{- end }}
