{{- define "gpu-metrics.name" -}}
{{ printf "%s-exporter" .Release.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "gpu-metrics.labels" -}}
app.kubernetes.io/name: gpu-metrics
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Privileged, to see every GPU without taking one from the device plugin. */}}
{{- define "gpu-metrics.container" -}}
image: {{ .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
securityContext:
  privileged: true
  readOnlyRootFilesystem: true
env:
  - name: NODE_NAME
    valueFrom:
      fieldRef:
        fieldPath: spec.nodeName
{{- end }}
