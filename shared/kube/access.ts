import { isIPv6 } from 'node:net';
import { delimiter } from 'node:path';
import { messageOf, RationError } from '../service/ration-error.js';
import type { Credentials } from './credentials.js';
import { type Access, readKubeconfigs } from './kubeconfig.js';
import type { Transport } from './transport.js';

export const SERVICE_ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';

/** Reads a kubeconfig, or a list of them as in `$KUBECONFIG`. With none, the pod's service account. */
export function readAccess(kubeconfig = '', context?: string): Access {
  if (kubeconfig.split(delimiter).some(Boolean)) return readKubeconfigs(kubeconfig, context);
  if (context) throw new RationError('not-found', `there is no kubeconfig with the context "${context}"`);
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = '443' } = process.env;
  if (!host)
    throw new RationError('not-found', 'cannot find the API server: set --kubeconfig, or run in a pod');
  const server = `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  return {
    cluster: { name: 'own', server, caFile: `${SERVICE_ACCOUNT}/ca.crt`, skipTLSVerify: false },
    user: { tokenFile: `${SERVICE_ACCOUNT}/token` },
    warnings: [],
  };
}

/** Throws `invalid` if a file that a kubeconfig names cannot be used. A pod's files are first read by a request. */
export function checkFiles(access: Access, transport: Transport, credentials: Credentials): void {
  if (!access.origin) return;
  try {
    transport.tlsOptions(credentials.written());
  } catch (error) {
    throw new RationError('invalid', `cannot load kubeconfig ${access.origin.path}: ${messageOf(error)}`);
  }
}
