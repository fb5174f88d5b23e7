apiVersion: v1
kind: Service
metadata:
  {{- include "machinist.metadata" (list . dict) | nindent 2 }}
spec:
  clusterIP: None
  # One that is not ready has metrics that say why.
  publishNotReadyAddresses: true
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
  selector:
    {{- include "machinist.selector" . | nindent 4 }}
{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "machinist.metadata" (list $ .labels) | nindent 2 }}
spec:
  endpoints:
    - port: metrics
      {{- with .interval }}
      interval: {{ . }}
      {{- end }}
  selector:
    matchLabels:
      {{- include "machinist.selector" $ | nindent 6 }}
{{- end }}
{{- end }}
