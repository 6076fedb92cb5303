import assert from 'node:assert/strict';
import { CredentialPlugin } from '../../../shared/kube/credential-plugin.ts';

describe('CredentialPlugin', () => {
  it("puts the plugin's client certificate in place of the user's own", async () => {
    const status = { clientCertificateData: 'CERT', clientKeyData: 'KEY' };
    const exec = { command: 'echo', args: [JSON.stringify({ status })] };
    const plugin = CredentialPlugin.of({ name: 'ann', exec, certFile: '/old.crt', keyFile: '/old.key' });
    const { certFile, keyFile, certData, keyData } = await plugin.user(15_000);
    assert.deepEqual(
      [certFile, keyFile, atob(certData), atob(keyData)],
      [undefined, undefined, 'CERT', 'KEY'],
    );
  });

  it('names the user whose plugin has no command', () => {
    assert.throws(() => CredentialPlugin.of({ name: 'ann', exec: { args: [] } }), {
      code: 'invalid',
      message: /user "ann".*command/,
    });
  });
});
