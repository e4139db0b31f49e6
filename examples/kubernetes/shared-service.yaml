# Penstock as a service of its own, which applications and gateways ask at http://penstock:8080.
# docs/reference/install.md says how to create the Secret and push the image. No cluster has run this file.
apiVersion: v1
kind: ConfigMap
metadata:
  name: penstock
data:
  policy.yaml: |
    server:
      drain_delay: 5s            # A stopping pod serves this long, while Kubernetes stops sending it traffic.
      drain_timeout: 10s
    store:
      instances: 2               # This is the number of replicas. While Redis is down, each admits its share.
    policies:
      api:
        per: ip
        on_store_error: local
        limits:
          minute: {rate: 100/min, algorithm: sliding_log}
    routes:
      - {match: /**, policies: [api]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: penstock
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: penstock}
  template:
    metadata:
      labels: {app: penstock}
    spec:
      terminationGracePeriodSeconds: 20  # This is longer than drain_delay, drain_timeout and 3 s for the last settles.
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: penstock
          image: registry.example.org/penstock:0.2.0
          args: [serve, --config, /etc/penstock/policy.yaml, --api, "0.0.0.0:8080", --admin, "0.0.0.0:9080"]
          env:
            - name: PENSTOCK_API_TOKEN
              valueFrom: {secretKeyRef: {name: penstock, key: api-token}}
            - name: PENSTOCK_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: penstock, key: admin-token}}
            - name: PENSTOCK_STORE
              valueFrom: {secretKeyRef: {name: penstock, key: store-url}}
          ports:
            - {name: api, containerPort: 8080}
            - {name: admin, containerPort: 9080}
          # /readyz fails only during a shutdown, so an outage of Redis takes no pod out of service.
          readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 2}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, periodSeconds: 10, timeoutSeconds: 3}
          # Penstock starts one thread for each CPU of the limit.
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {cpu: "2", memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: policy, mountPath: /etc/penstock, readOnly: true}
      volumes:
        - {name: policy, configMap: {name: penstock}}
---
apiVersion: v1
kind: Service
metadata:
  name: penstock
spec:
  selector: {app: penstock}
  ports:
    - {name: api, port: 8080, targetPort: api}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: penstock
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: penstock}
