apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: ration-blkio
          image: kube-ration:0.1.0
          args: [blkio]
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - name: HOST_IP
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
          ports:
            - { name: ration-metrics, containerPort: 9462 }
          resources:
            # No CPU limit: starting containers wait for its answers.
            requests: { cpu: 50m, memory: 100Mi }
            limits: { memory: 512Mi }
          securityContext:
            # Root owns the cgroup files, so no capability is needed.
            runAsUser: 0
            runAsNonRoot: false
            capabilities: { drop: [ALL] }
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            # SELinux keeps every other type from the node's files.
            seLinuxOptions: { type: spc_t }
          startupProbe:
            httpGet: { path: /healthz, port: ration-metrics }
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /healthz, port: ration-metrics }
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: ration-metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - { name: ration-state, mountPath: /var/lib/kube-ration }
            - { name: ration-cgroups, mountPath: /sys/fs/cgroup }
            # Volumes, as kubelet mounts them, and the device nodes of raw ones.
            - name: ration-kubelet-pods
              mountPath: /var/lib/kubelet/pods
              readOnly: true
              mountPropagation: HostToContainer
            - name: ration-kubelet-plugins
              mountPath: /var/lib/kubelet/plugins
              readOnly: true
              mountPropagation: HostToContainer
            # The node's list of mounts, and nothing else of its /proc: which disks scratch space lies on.
            - { name: ration-node-mounts, mountPath: /node-proc/1/mountinfo, readOnly: true }
            # Folders, since a runtime makes its socket anew at each start. The one that kubelet uses is chosen.
            - name: ration-containerd
              mountPath: /run/containerd
              readOnly: true
              mountPropagation: HostToContainer
            - name: ration-crio
              mountPath: /run/crio
              readOnly: true
              mountPropagation: HostToContainer
            - name: ration-k3s
              mountPath: /run/k3s/containerd
              readOnly: true
              mountPropagation: HostToContainer
            - name: ration-k0s
              mountPath: /run/k0s
              readOnly: true
              mountPropagation: HostToContainer
            - { name: ration-nri, mountPath: /var/run/nri, readOnly: true }
      volumes:
        - name: ration-state
          hostPath: { path: /var/lib/kube-ration, type: DirectoryOrCreate }
        - name: ration-cgroups
          hostPath: { path: /sys/fs/cgroup, type: Directory }
        # Where kubelet's root is elsewhere, the sidecar starts all the same, and says what to mount.
        - name: ration-kubelet-pods
          hostPath: { path: /var/lib/kubelet/pods, type: DirectoryOrCreate }
        - name: ration-kubelet-plugins
          hostPath: { path: /var/lib/kubelet/plugins, type: DirectoryOrCreate }
        - name: ration-node-mounts
          hostPath: { path: /proc/1/mountinfo, type: File }
        - name: ration-containerd
          hostPath: { path: /run/containerd, type: DirectoryOrCreate }
        - name: ration-crio
          hostPath: { path: /run/crio, type: DirectoryOrCreate }
        - name: ration-k3s
          hostPath: { path: /run/k3s/containerd, type: DirectoryOrCreate }
        - name: ration-k0s
          hostPath: { path: /run/k0s, type: DirectoryOrCreate }
        - name: ration-nri
          hostPath: { path: /var/run/nri, type: DirectoryOrCreate }
