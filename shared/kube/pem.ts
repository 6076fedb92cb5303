import { readFileSync } from 'node:fs';

/** A client certificate and its key, in PEM. */
export interface ClientCertificate {
  cert?: Buffer | undefined;
  key?: Buffer | undefined;
}

/** From a file, or from a kubeconfig's `-data` field. Read it each time: kubelet's certificate, for one, is rotated in place. */
export function readPem(file: string | undefined, base64: string | undefined): Buffer | undefined {
  if (file) return readFileSync(file);
  return base64 ? Buffer.from(base64, 'base64') : undefined;
}
