apiVersion: batch/v1
kind: Job
metadata:
  name: kube-ration-calibrate
  namespace: kube-ration
  labels: { app.kubernetes.io/name: kube-ration, app.kubernetes.io/component: calibrate }
spec:
  # A refusal is the answer, and its reason is in the pod's log.
  backoffLimit: 0
  template:
    metadata:
      labels: { app.kubernetes.io/name: kube-ration, app.kubernetes.io/component: calibrate }
      # On cgroup v2 it cannot see its pod's limits, and would measure them. These lift all but a ceiling.
      annotations:
        kube-ration.io/read-bps: max
        kube-ration.io/write-bps: max
        kube-ration.io/read-iops: max
        kube-ration.io/write-iops: max
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      nodeSelector: { kubernetes.io/os: linux }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        # kubelet gives the volume's files to this group, so use no claim that holds data.
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: ration-calibrate
          image: kube-ration:0.1.0
          args: [calibrate, /volume]
          resources:
            # No CPU limit: throttling would lower the figures.
            requests: { cpu: 500m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            capabilities: { drop: [ALL] }
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: volume, mountPath: /volume }
      volumes:
        # A new PVC, which goes with the Job. Without a storageClassName, it is of the default class.
        - name: volume
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests: { storage: 10Gi }
