apiVersion: batch/v1
kind: Job
metadata:
  name: kube-ration-verify
  namespace: kube-ration
  labels: { app.kubernetes.io/name: kube-ration, app.kubernetes.io/component: verify }
spec:
  # A failure is the answer, and its report is in the pod's log.
  backoffLimit: 0
  template:
    metadata:
      labels: { app.kubernetes.io/name: kube-ration, app.kubernetes.io/component: verify }
    spec:
      restartPolicy: Never
      # Only for its SCC on OpenShift.
      serviceAccountName: kube-ration-gpu
      automountServiceAccountToken: false
      nodeSelector: { kubernetes.io/os: linux, kube-ration.io/gpu: 'true' }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists }
        - { key: kube-ration.io/gpu-core, operator: Exists }
        - { key: kube-ration.io/gpu-memory, operator: Exists }
        # A cordoned node gets no new pod on the GPU during the run.
        - { key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule }
      # NVML must show who else uses a GPU.
      hostPID: true
      containers:
        - name: ration-verify
          image: kube-ration:0.1.0
          args: [verify]
          resources:
            # No CPU limit: throttling would skew the figures. Up to three processes spin while they wait for the GPU.
            requests: { cpu: '1', memory: 512Mi }
            limits: { memory: 4Gi }
          securityContext:
            # Kubernetes has no other way to let a container open the GPUs' device nodes.
            privileged: true
            readOnlyRootFilesystem: true
          # The default would be made in the node's /dev.
          terminationMessagePath: /termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # It asks the GPU agent here which GPUs are allocated, and works in a folder of its own.
            - { name: ration-state, mountPath: /var/lib/kube-ration }
            # Or here, if that is noexec.
            - { name: ration-tmp, mountPath: /tmp }
            - { name: ration-dev, mountPath: /dev }
            - name: ration-usr
              mountPath: /usr
              readOnly: true
              mountPropagation: HostToContainer
            - name: ration-driver
              mountPath: /run/nvidia
              readOnly: true
              mountPropagation: HostToContainer
      volumes:
        - name: ration-state
          hostPath: { path: /var/lib/kube-ration, type: DirectoryOrCreate }
        - name: ration-tmp
          emptyDir: { medium: Memory }
        - name: ration-dev
          hostPath: { path: /dev, type: Directory }
        # The driver, from the node's packages or from a driver container.
        - name: ration-usr
          hostPath: { path: /usr, type: Directory }
        - name: ration-driver
          hostPath: { path: /run/nvidia, type: DirectoryOrCreate }
