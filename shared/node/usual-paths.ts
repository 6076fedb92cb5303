export const DEFAULT_KUBELET_ROOT = '/var/lib/kubelet';
/** The device plugin API fixes it, whatever kubelet's --root-dir is. */
export const DEFAULT_DEVICE_PLUGIN_DIR = '/var/lib/kubelet/device-plugins';
/** Where the component host-root mounts the node's root. */
export const HOST_MOUNT = '/host';
