# Two replicas of Ollama, each with its models and with ssefix as its sidecar. Clients use http://llm:8787/v1.
# Needs Kubernetes 1.30 or later, and a default storage class.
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
kind: StatefulSet
metadata:
  name: llm
spec:
  serviceName: llm
  podManagementPolicy: Parallel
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
          env:
            - {name: OLLAMA_HOST, value: "127.0.0.1:11434"}  # only the proxy can reach it
          startupProbe:
            exec: {command: [ollama, list]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts:
            - {name: models, mountPath: /root/.ollama}
        # It asks the server above, so the pod takes requests only once the models are there.
        - name: pull
          image: ollama/ollama:0.24.0
          command: [sh, -ec, 'for model in $MODELS; do ollama show "$model" >/dev/null || ollama pull "$model"; done']
          env:
            - {name: OLLAMA_HOST, value: "127.0.0.1:11434"}
            - {name: MODELS, value: "qwen3:0.6b"}  # with spaces between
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
  volumeClaimTemplates:
    - metadata: {name: models}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: llm
spec:
  selector: {app: llm}
  sessionAffinity: ClientIP  # a conversation's prompt cache and stored responses are in one replica
  ports:
    - {port: 8787, targetPort: http}
