{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "machinist.metadata" (list . dict) | nindent 2 }}
spec:
  maxUnavailable: 1
  # A controller that is not ready must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "machinist.selector" . | nindent 6 }}
{{- end }}
