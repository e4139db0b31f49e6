# Penstock as a proxy in each pod of an application, which listens on 127.0.0.1:3000. It needs Kubernetes 1.30.
# docs/reference/install.md says how to create the Secret and push the image. No cluster has run this file.
apiVersion: v1
kind: ConfigMap
metadata:
  name: app-limits
data:
  policy.yaml: |
    server:
      drain_delay: 5s            # A stopping pod serves this long, while Kubernetes stops sending it traffic.
      drain_timeout: 10s
    store:
      instances: 2               # This is the number of replicas. While Redis is down, each admits its share.
    client_ip:
      trusted_proxies: [private] # Narrow this to your ingress controller's addresses.
    policies:
      site:
        per: ip
        on_store_error: local
        limits:
          minute: {rate: 100/min, algorithm: sliding_log}
    routes:
      - {match: /**, policies: [site]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      containers:
        - name: app
          image: registry.example.org/app:1
          # Add the application's own readiness probe and resources here.
          # The application must outlast the proxy, so its SIGTERM waits for drain_delay plus drain_timeout.
          lifecycle:
            preStop: {sleep: {seconds: 15}}
        - name: penstock
          image: registry.example.org/penstock:0.2.0
          args: [serve, --config, /etc/penstock/policy.yaml, --proxy, "0.0.0.0:8000",
                 --upstream, "http://127.0.0.1:3000", --api, "off", --admin, "0.0.0.0:9080"]
          env:
            - name: PENSTOCK_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: penstock, key: admin-token}}
            - name: PENSTOCK_STORE
              valueFrom: {secretKeyRef: {name: penstock, key: store-url}}
          ports:
            - {name: http, containerPort: 8000}
            - {name: admin, containerPort: 9080}
          # /readyz fails only during a shutdown, so an outage of Redis takes no pod out of service.
          readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 2}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, periodSeconds: 10, timeoutSeconds: 3}
          # Penstock starts one thread for each CPU of the limit.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: policy, mountPath: /etc/penstock, readOnly: true}
      volumes:
        - {name: policy, configMap: {name: app-limits}}
---
apiVersion: v1
kind: Service
metadata:
  name: app
spec:
  selector: {app: app}
  ports:
    - {name: http, port: 80, targetPort: http}
