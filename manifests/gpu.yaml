apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-ration-gpu
  namespace: kube-ration
  labels: { app.kubernetes.io/name: kube-ration, app.kubernetes.io/component: gpu }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: kube-ration, app.kubernetes.io/component: gpu }
  updateStrategy:
    # The new agent loads the driver beside the old one, and takes over as that stops.
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: kube-ration, app.kubernetes.io/component: gpu }
    spec:
      serviceAccountName: kube-ration-gpu
      priorityClassName: system-node-critical
      # A label of its own, so that it never lands beside another plugin for the same GPUs by accident.
      nodeSelector: { kubernetes.io/os: linux, kube-ration.io/gpu: 'true' }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists }
        - { key: kube-ration.io/gpu-core, operator: Exists }
        - { key: kube-ration.io/gpu-memory, operator: Exists }
      # NVML reports the node's pids, and /proc shows kubelet's settings and the node's own mounts.
      hostPID: true
      containers:
        - name: ration-gpu
          image: kube-ration:0.1.0
          args: [gpu]
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - name: HOST_IP
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
            # policies/metrics.yaml decides who may connect.
            - { name: RATION_METRICS_ACCESS, value: pod-network }
          ports:
            - { name: ration-metrics, containerPort: 9461 }
          resources:
            # No CPU limit: a restarted kubelet fails GPU pods if the plugin is slow to register.
            requests: { cpu: 100m, memory: 192Mi }
            limits: { memory: 1Gi }
          securityContext:
            # Kubernetes has no other way to let a container open the GPUs' device nodes.
            privileged: true
            readOnlyRootFilesystem: true
          # The default would be made in the node's /dev.
          terminationMessagePath: /termination-log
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
            # CDI specs name files in these five, so each must have the path that it has on the node.
            - { name: ration-state, mountPath: /var/lib/kube-ration }
            # What containers may write is on small filesystems, which the agent mounts here for the runtime.
            - { name: ration-run, mountPath: /run/kube-ration, mountPropagation: Bidirectional }
            - { name: ration-dev, mountPath: /dev }
            - name: ration-usr
              mountPath: /usr
              readOnly: true
              mountPropagation: HostToContainer
            - name: ration-driver
              mountPath: /run/nvidia
              readOnly: true
              mountPropagation: HostToContainer
            - { name: ration-cdi, mountPath: /var/run/cdi }
            # kubelet keeps this folder here, whatever its --root-dir is.
            - { name: ration-kubelet-devices, mountPath: /var/lib/kubelet/device-plugins }
            - { name: ration-cgroups, mountPath: /sys/fs/cgroup, readOnly: true }
            # Folders, since a runtime makes its socket anew at each start. Any other is reached through /proc.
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
        - name: ration-run
          hostPath: { path: /run/kube-ration, type: DirectoryOrCreate }
        - name: ration-dev
          hostPath: { path: /dev, type: Directory }
        # The driver, from the node's packages or from a driver container.
        - name: ration-usr
          hostPath: { path: /usr, type: Directory }
        - name: ration-driver
          hostPath: { path: /run/nvidia, type: DirectoryOrCreate }
        - name: ration-cdi
          hostPath: { path: /var/run/cdi, type: DirectoryOrCreate }
        - name: ration-kubelet-devices
          hostPath: { path: /var/lib/kubelet/device-plugins, type: Directory }
        - name: ration-cgroups
          hostPath: { path: /sys/fs/cgroup, type: Directory }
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
