# Runs tracer on each node. Set `image` to where you have put the one that `cargo xtask dist` builds.
apiVersion: v1
kind: Namespace
metadata:
  name: tracer
  labels:
    # No lower level allows hostPID, host paths or these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tracer
  namespace: tracer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tracer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tracer
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: tracer
          image: localhost/tracer:0.1.0
          args:
            - run
            - --dir=/var/lib/tracer
            - --interval=10s
            - --blame
            - --requests
            # IPv4 and IPv6 alike. The probes need no token.
            - "--listen=[::]:9464"
            - --metrics-token=/etc/tracer/token
            - --host=$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9464
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            # A node in trouble is when tracer is needed, so it may be slow to answer.
            timeoutSeconds: 5
            periodSeconds: 30
            failureThreshold: 4
          # The kernel's maps count against the limit, and so does a command that you exec in the pod.
          # There is no CPU limit, since a quota would hold the reader up.
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
            limits:
              memory: 256Mi
          securityContext:
            # Kubernetes gives added capabilities to no other user.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: dumps
              mountPath: /var/lib/tracer
            - name: pod-names
              mountPath: /var/log/containers
              readOnly: true
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
            - name: metrics-token
              mountPath: /etc/tracer
              readOnly: true
      volumes:
        - name: dumps
          hostPath:
            path: /var/lib/tracer
            type: DirectoryOrCreate
        # Only the links' names are read. The logs that they lead to are not mounted.
        - name: pod-names
          hostPath:
            path: /var/log/containers
            type: Directory
        # For the values of quotas and memory limits.
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        # The metrics name every tenant's pods. Until you make this Secret, nobody can read them.
        - name: metrics-token
          secret:
            secretName: tracer-metrics
            optional: true
            defaultMode: 256 # 0400
