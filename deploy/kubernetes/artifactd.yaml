# Three voters. Checked against Kubernetes's schemas, and by running three nodes with its settings;
# never applied to a Kubernetes cluster in our tests. docs/guides/install.md says how to set it up.
apiVersion: v1
kind: Service
metadata:
  name: artifactd
  labels: {app.kubernetes.io/name: artifactd}
spec:
  selector: {app.kubernetes.io/name: artifactd}
  ports:
    - {name: api, port: 7420, targetPort: api}
---
apiVersion: v1
kind: Service
metadata:
  name: artifactd-nodes
  labels: {app.kubernetes.io/name: artifactd}
spec:
  clusterIP: None
  # A node is ready only once it has found the others.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: artifactd}
  ports:
    - {name: api, port: 7420, targetPort: api}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: artifactd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: artifactd}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: artifactd
spec:
  serviceName: artifactd-nodes
  replicas: 3
  # No node is ready before the others have started. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: artifactd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: artifactd}
    spec:
      # Service links would set ARTIFACTD_* variables, which are the daemon's own.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120 # with --s3, a node saves its index first
      securityContext:
        runAsNonRoot: true
        runAsUser: 7420
        runAsGroup: 7420
        fsGroup: 7420
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: artifactd}
      containers:
        - name: artifactd
          image: artifactd:0.1.0
          env:
            - name: ARTIFACTD_ID
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: ARTIFACTD_TOKEN
              valueFrom: {secretKeyRef: {name: artifactd, key: token}}
            - {name: ARTIFACTD_ADVERTISE, value: "$(ARTIFACTD_ID).artifactd-nodes:7420"}
            - name: ARTIFACTD_JOIN
              value: artifactd-0.artifactd-nodes:7420,artifactd-1.artifactd-nodes:7420,artifactd-2.artifactd-nodes:7420
            - {name: ARTIFACTD_EXPECT, value: "3"}
            - {name: ARTIFACTD_MAX_SIZE, value: 80GiB}
            # Makes the collector work harder as the heap nears the memory requested below. Raise the two together.
            - {name: GOMEMLIMIT, value: 350MiB}
          ports:
            - {name: api, containerPort: 7420}
          startupProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: api}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: api}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # Gives the Service time to stop sending requests to this pod.
            preStop: {exec: {command: [sleep, "5"]}}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/artifactd}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
