import { readFileSync } from 'node:fs';
import type { RequestOptions } from 'node:https';
import { isIPv6 } from 'node:net';
import { delimiter } from 'node:path';
import { createSecureContext, type SecureContext, type SecureContextOptions } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import type { Cluster, KubeConfig, User } from '@kubernetes/client-node';
import { FileAuth } from '@kubernetes/client-node/dist/file_auth.js';
import { RationError } from '../service/ration-error.js';
import { CredentialPlugin } from './credential-plugin.js';
import { type Access, readKubeconfigs } from './kubeconfig.js';

const SERVICE_ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';

export interface Credentials {
  server: string;
  /** Whether `apply` sets an agent that requests must keep. */
  isProxied: boolean;
  /** Adds what TLS needs, and who we are. A credential plugin has `timeoutMs` to answer. */
  apply: (options: RequestOptions, timeoutMs: number) => Promise<void>;
}

type Authenticate = (options: RequestOptions, user: User | undefined) => Promise<void>;

/**
 * Reads a kubeconfig, or a list of them as in `$KUBECONFIG`. With none, the pod's service account.
 * client-node's `KubeConfig` brings its whole generated API with it, which would double an agent's memory. So it is
 * loaded only for a proxy, an auth provider or a password.
 */
export function loadCredentials(kubeconfig = ''): Credentials {
  const isGiven = kubeconfig.split(delimiter).some(Boolean);
  const { cluster, user, impersonation } = isGiven ? readKubeconfigs(kubeconfig) : inCluster();
  const isProxied = Boolean(cluster.proxyUrl);
  const needsClientNode = isGiven && (isProxied || [user?.authProvider, user?.username].some(Boolean));
  if (!cluster.server.startsWith('https:') && !cluster.skipTLSVerify) {
    const fix = 'use https, or set insecure-skip-tls-verify';
    throw new RationError('invalid', `will not send credentials to ${cluster.server}: ${fix}`);
  }
  const plugin = user && CredentialPlugin.of(user);
  const authenticate = needsClientNode ? viaClientNode(cluster) : directly(cluster);
  return {
    server: cluster.server,
    isProxied,
    async apply(options, timeoutMs) {
      await authenticate(options, plugin ? await plugin.user(timeoutMs, options.signal) : user);
      Object.assign((options.headers ??= {}), impersonation);
    },
  };
}

function inCluster(): Access {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = '443' } = process.env;
  if (!host)
    throw new RationError('not-found', 'cannot find the API server: set --kubeconfig, or run in a pod');
  const server = `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  return {
    cluster: { name: 'own', server, caFile: `${SERVICE_ACCOUNT}/ca.crt`, skipTLSVerify: false },
    user: {
      name: 'own',
      authProvider: { name: 'tokenFile', config: { tokenFile: `${SERVICE_ACCOUNT}/token` } },
    },
  };
}

function directly(cluster: Cluster): Authenticate {
  const tokenFile = new FileAuth();
  let last: { pems: SecureContextOptions; secureContext: SecureContext } | undefined;
  // Read each time: kubelet's client certificate, for one, is rotated in place.
  const pem = (file: string | undefined, base64: string | undefined): Buffer | undefined => {
    if (file) return readFileSync(file);
    return base64 ? Buffer.from(base64, 'base64') : undefined;
  };
  return async (options, user) => {
    options.ca = pem(cluster.caFile, cluster.caData);
    options.cert = pem(user?.certFile, user?.certData);
    options.key = pem(user?.keyFile, user?.keyData);
    // Making a context is a third of a connection's cost, and the sidecar has a connection for each claim.
    const pems = { ca: options.ca, cert: options.cert, key: options.key };
    if (!last || !isDeepStrictEqual(last.pems, pems))
      last = { pems, secureContext: createSecureContext(pems) };
    Object.assign(options, { secureContext: last.secureContext });
    if (cluster.skipTLSVerify) options.rejectUnauthorized = false;
    if (cluster.tlsServerName) options.servername = cluster.tlsServerName;
    if (user?.token) Object.assign((options.headers ??= {}), { Authorization: `Bearer ${user.token}` });
    else if (user && tokenFile.isAuthProvider(user)) await tokenFile.applyAuthentication(user, options);
  };
}

function viaClientNode(cluster: Cluster): Authenticate {
  let loading: Promise<KubeConfig> | undefined;
  return async (options, user) => {
    loading ??= import('@kubernetes/client-node').then(({ KubeConfig }) => new KubeConfig());
    const config = await loading;
    config.loadFromClusterAndUser(cluster, user ?? { name: 'anonymous' });
    await config.applyToHTTPSOptions(options);
  };
}
