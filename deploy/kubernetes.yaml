# Two replicas of a model server, each with ssefix as its sidecar. Needs Kubernetes 1.30 or later.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ssefix
data:
  ssefix.toml: |
    [server]
    drain_seconds = 120
    log_format = "json"

    [upstreams.local]
    url = "http://127.0.0.1:11434"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm
spec:
  replicas: 2
  selector:
    matchLabels: {app: llm}
  template:
    metadata:
      labels: {app: llm}
    spec:
      terminationGracePeriodSeconds: 135  # the preStop sleep, drain_seconds, and some to spare
      enableServiceLinks: false  # a Service named ssefix would set SSEFIX_* variables
      initContainers:
        # An init container that keeps running is stopped after the others, so the server outlives the drain.
        - name: server
          image: ollama/ollama:0.24.0
          restartPolicy: Always
      containers:
        - name: ssefix
          image: registry.example.com/ssefix:0.1.0  # your own build of the Dockerfile
          env:
            - {name: SSEFIX_CONFIG, value: /etc/ssefix/ssefix.toml}
          ports:
            - {name: http, containerPort: 8787}
          livenessProbe:
            httpGet: {path: /_ssefix/health, port: http}
          readinessProbe:
            httpGet: {path: /_ssefix/ready, port: http}
            timeoutSeconds: 4  # the upstream has 3 to answer
          lifecycle:
            preStop:
              sleep: {seconds: 5}  # until the Service has stopped sending new requests
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - {name: config, mountPath: /etc/ssefix}  # not subPath, which never sees an update
      volumes:
        - name: config
          configMap: {name: ssefix}
---
apiVersion: v1
kind: Service
metadata:
  name: llm
spec:
  selector: {app: llm}
  ports:
    - {port: 8787, targetPort: http}
