# outboxd on Kubernetes 1.30 or newer. Bring Postgres, Redis, the image and the Secret: see docs/operations.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: outboxd
  labels: {app: outboxd, component: migrate}
data:
  outboxd.toml: |
    redis_url = "redis://redis:6379/0"
    drain_seconds = 25  # Keep every terminationGracePeriodSeconds at least 15 above this.
---
apiVersion: batch/v1
kind: Job
metadata:
  name: outboxd-migrate
  labels: {app: outboxd, component: migrate}
spec:
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: {app: outboxd, component: migrate}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: settings, configMap: {name: outboxd}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: migrate
          image: outboxd:0.1.0
          args: [migrate]
          env:
            - name: OUTBOXD_DATABASE_URL
              valueFrom: {secretKeyRef: {name: outboxd, key: owner-database-url}}
          volumeMounts:
            - {name: settings, mountPath: /etc/outboxd}
            - {name: tmp, mountPath: /tmp}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outboxd-api
  labels: {app: outboxd, component: api}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector:
    matchLabels: {app: outboxd, component: api}
  template:
    metadata:
      labels: {app: outboxd, component: api}
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: settings, configMap: {name: outboxd}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: api
          image: outboxd:0.1.0
          args: [api, --host, 0.0.0.0, --port, "8000", --metrics-port, "9000"]
          env:
            - name: OUTBOXD_DATABASE_URL
              valueFrom: {secretKeyRef: {name: outboxd, key: api-database-url}}
            - name: OUTBOXD_SOURCES  # Applications' tables to poll, as JSON. See docs/sources.md.
              valueFrom: {secretKeyRef: {name: outboxd, key: sources, optional: true}}
          volumeMounts:
            - {name: settings, mountPath: /etc/outboxd}
            - {name: tmp, mountPath: /tmp}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          # Enough for a flood of the largest posts: see Memory in docs/operations.md.
          resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {memory: 1Gi}}
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9000}
          startupProbe: {httpGet: {port: http, path: /healthz}, periodSeconds: 2, failureThreshold: 30}
          livenessProbe: {httpGet: {port: http, path: /healthz}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {port: http, path: /readyz}, timeoutSeconds: 5, periodSeconds: 5}
          # Go on serving until the Service has stopped sending requests here.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
---
apiVersion: v1
kind: Service
metadata:
  name: outboxd-api
  labels: {app: outboxd, component: api}
spec:
  selector: {app: outboxd, component: api}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: outboxd-api
  labels: {app: outboxd, component: api}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: outboxd, component: api}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outboxd-smtp
  labels: {app: outboxd, component: smtp}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector:
    matchLabels: {app: outboxd, component: smtp}
  template:
    metadata:
      labels: {app: outboxd, component: smtp}
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: settings, configMap: {name: outboxd}}
        - {name: tmp, emptyDir: {}}
        - {name: tls, secret: {secretName: outboxd-smtp-tls}}
      containers:
        - name: smtp
          image: outboxd:0.1.0
          args: [smtp, --host, 0.0.0.0, --port, "2525", --metrics-port, "9000",
            --tls-cert, /etc/tls/tls.crt, --tls-key, /etc/tls/tls.key]
          env:
            - name: OUTBOXD_DATABASE_URL
              valueFrom: {secretKeyRef: {name: outboxd, key: api-database-url}}
          volumeMounts:
            - {name: settings, mountPath: /etc/outboxd}
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          # Enough for a flood of the largest posts: see Memory in docs/operations.md.
          resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {memory: 1Gi}}
          ports:
            - {name: smtp, containerPort: 2525}
            - {name: metrics, containerPort: 9000}
          startupProbe: {httpGet: {port: metrics, path: /healthz}, periodSeconds: 2, failureThreshold: 30}
          livenessProbe: {httpGet: {port: metrics, path: /healthz}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {port: metrics, path: /readyz}, timeoutSeconds: 5, periodSeconds: 5}
          # Go on serving until the Service has stopped sending connections here.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
---
apiVersion: v1
kind: Service
metadata:
  name: outboxd-smtp
  labels: {app: outboxd, component: smtp}
spec:
  selector: {app: outboxd, component: smtp}
  ports:
    - {name: smtp, port: 587, targetPort: smtp}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: outboxd-smtp
  labels: {app: outboxd, component: smtp}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: outboxd, component: smtp}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outboxd-worker
  labels: {app: outboxd, component: worker}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector:
    matchLabels: {app: outboxd, component: worker}
  template:
    metadata:
      labels: {app: outboxd, component: worker}
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: settings, configMap: {name: outboxd}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: worker
          image: outboxd:0.1.0
          args: [worker, --no-jobs, --host, 0.0.0.0, --metrics-port, "9000"]
          env:
            - name: OUTBOXD_DATABASE_URL
              valueFrom: {secretKeyRef: {name: outboxd, key: worker-database-url}}
            - {name: OUTBOXD_PROVIDERS__MAIN__HOST, value: smtp.example.com}
            - {name: OUTBOXD_PROVIDERS__MAIN__USERNAME, value: outboxd}
            - name: OUTBOXD_PROVIDERS__MAIN__PASSWORD
              valueFrom: {secretKeyRef: {name: outboxd, key: smtp-password}}
          volumeMounts:
            - {name: settings, mountPath: /etc/outboxd}
            - {name: tmp, mountPath: /tmp}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 500m, memory: 512Mi}}
          ports:
            - {name: metrics, containerPort: 9000}
          startupProbe: {httpGet: {port: metrics, path: /livez}, periodSeconds: 2, failureThreshold: 30}
          # Never /healthz here: a restart while the database is away turns unsettled sends into duplicates.
          livenessProbe: {httpGet: {port: metrics, path: /livez}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {port: metrics, path: /healthz}, timeoutSeconds: 5}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outboxd-jobs
  labels: {app: outboxd, component: jobs}
spec:
  replicas: 1
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector:
    matchLabels: {app: outboxd, component: jobs}
  template:
    metadata:
      labels: {app: outboxd, component: jobs}
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: settings, configMap: {name: outboxd}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: jobs
          image: outboxd:0.1.0
          args: [jobs, --host, 0.0.0.0, --metrics-port, "9000"]
          env:
            - name: OUTBOXD_DATABASE_URL
              valueFrom: {secretKeyRef: {name: outboxd, key: worker-database-url}}
          volumeMounts:
            - {name: settings, mountPath: /etc/outboxd}
            - {name: tmp, mountPath: /tmp}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          ports:
            - {name: metrics, containerPort: 9000}
          startupProbe: {httpGet: {port: metrics, path: /livez}, periodSeconds: 2, failureThreshold: 30}
          livenessProbe: {httpGet: {port: metrics, path: /livez}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {port: metrics, path: /healthz}, timeoutSeconds: 5}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outboxd-admin
  labels: {app: outboxd, component: admin}
spec:
  replicas: 1
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector:
    matchLabels: {app: outboxd, component: admin}
  template:
    metadata:
      labels: {app: outboxd, component: admin}
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: settings, configMap: {name: outboxd}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: admin
          image: outboxd:0.1.0
          args: [admin, --host, 0.0.0.0, --port, "8001", --metrics-port, "9000"]
          env:
            - name: OUTBOXD_DATABASE_URL
              valueFrom: {secretKeyRef: {name: outboxd, key: admin-database-url}}
          volumeMounts:
            - {name: settings, mountPath: /etc/outboxd}
            - {name: tmp, mountPath: /tmp}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          ports:
            - {name: http, containerPort: 8001}
            - {name: metrics, containerPort: 9000}
          startupProbe: {httpGet: {port: http, path: /healthz}, periodSeconds: 2, failureThreshold: 30}
          livenessProbe: {httpGet: {port: http, path: /healthz}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {port: http, path: /readyz}, timeoutSeconds: 5, periodSeconds: 5}
          # Go on serving until the Service has stopped sending requests here.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
---
apiVersion: v1
kind: Service
metadata:
  name: outboxd-admin
  labels: {app: outboxd, component: admin}
spec:
  selector: {app: outboxd, component: admin}
  ports:
    - {name: http, port: 80, targetPort: http}
