{{- define "berth.testContainer" -}}
{{ include "berth.container" . }}
env:
  - {name: BERTH_URL, value: "http://{{ include "berth.name" . }}.{{ .Release.Namespace }}.svc:7420"}
  - {name: BERTH_KEY_FILE, value: /etc/berth/operator-key}
  - {name: PROOF, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: key, mountPath: /etc/berth, readOnly: true}
{{- end -}}
# The main job: one machine writes a file and is destroyed, and the next gets it from the repository.
apiVersion: v1
kind: Pod
metadata:
  {{- include "berth.metadata" (list . "-test") | nindent 2 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "berth.podSpec" . | nindent 2 }}
  automountServiceAccountToken: false
  restartPolicy: Never
  initContainers:
    # A network plugin admits a new Pod a moment after it starts.
    - name: reach
      {{- include "berth.testContainer" . | nindent 6 }}
      command: [sh, -c, "for try in 1 2 3 4 5 6 7 8 9 10; do berth list >/dev/null && exit; sleep 2; done; exit 1"]
    - name: write
      {{- include "berth.testContainer" . | nindent 6 }}
      args: [run, helm-test, --, sh, -c, "echo $(PROOF) > proof.txt"]
  containers:
    - name: read
      {{- include "berth.testContainer" . | nindent 6 }}
      args: [run, helm-test, --, git, grep, "$(PROOF)", HEAD, --, proof.txt]
  volumes:
    - name: key
      secret:
        secretName: {{ include "berth.keysSecret" . | quote }}
        defaultMode: 288
        items: [{key: operator-key, path: operator-key}]
