# The GPU agent, and the verify Job.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: kube-ration-gpu
priority: 0
allowPrivilegedContainer: true
allowPrivilegeEscalation: true
allowHostPID: true
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
allowedCapabilities: []
defaultAddCapabilities: []
requiredDropCapabilities: []
readOnlyRootFilesystem: true
runAsUser: { type: RunAsAny }
seLinuxContext: { type: RunAsAny }
fsGroup: { type: RunAsAny }
supplementalGroups: { type: RunAsAny }
volumes: [configMap, downwardAPI, emptyDir, hostPath, projected, secret]
---
# The sidecar: root with the SELinux type spc_t, and no capability.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: kube-ration-blkio
priority: 0
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
allowHostPID: false
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
allowedCapabilities: []
defaultAddCapabilities: []
requiredDropCapabilities: [ALL]
readOnlyRootFilesystem: true
runAsUser: { type: RunAsAny }
seLinuxContext: { type: RunAsAny }
fsGroup: { type: RunAsAny }
supplementalGroups: { type: RunAsAny }
seccompProfiles: [runtime/default]
volumes: [configMap, downwardAPI, emptyDir, hostPath, projected, secret]
---
# The monitor and the calibrate Job: as restricted-v2, but with our user and group in place of the namespace's range.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: kube-ration-monitor
priority: 0
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
allowHostPID: false
allowHostDirVolumePlugin: false
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
allowedCapabilities: []
defaultAddCapabilities: []
requiredDropCapabilities: [ALL]
readOnlyRootFilesystem: true
runAsUser: { type: MustRunAs, uid: 65532 }
seLinuxContext: { type: MustRunAs }
fsGroup: { type: MustRunAs, ranges: [{ min: 65532, max: 65532 }] }
supplementalGroups: { type: RunAsAny }
seccompProfiles: [runtime/default]
volumes: [configMap, downwardAPI, emptyDir, ephemeral, persistentVolumeClaim, projected, secret]
