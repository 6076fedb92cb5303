import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import * as z from 'zod';
import { KubeClient, Watch } from '../../shared/kube/index.ts';
import { eventually } from '../eventually.ts';
import { recordingLog } from '../fakes/agent-service.ts';
import { RATION_IMAGE } from '../images/ration.ts';
import { run } from '../lab/command.ts';
import { Lab } from '../lab/lab.ts';
import { PROJECT_ROOT } from '../lab/layout.ts';
import { useScratch } from '../scratch.ts';
import { CASES, useKubeconfigCases } from '../shared/kube/kubeconfig-cases.ts';

/** For each kubeconfig on its input, it makes a request and prints the error, or null. */
const CLIENT = `import { createInterface } from 'node:readline';
  import { KubeClient } from './dist/shared/kube/index.js';
  const ask = async (kubeconfig) => (await new KubeClient({ kubeconfig }).request('GET', '/version'), null);
  for await (const line of createInterface(process.stdin)) console.log(JSON.stringify(await ask(line).catch((error) => error.message)));`;

describe('the kubeconfigs of the tests on fakes', () => {
  const cases = useKubeconfigCases();
  const scratch = useScratch();

  it('mean the same to kubectl', async () => {
    // With no server, kubectl would try localhost:8080 or a pod's account. It cannot trust this one.
    const env = {
      HOME: cases.api.dir,
      KUBERNETES_MASTER: cases.api.urls.forged,
      KUBERNETES_SERVICE_HOST: '',
    };
    const kubectl = (KUBECONFIG) => run(['kubectl', 'version'], { env: { ...env, KUBECONFIG } });
    const [actual, expected] = [{}, {}];
    for (const [name, make, ours, outcome = ours] of CASES) {
      actual[name] = await cases.seen(make, kubectl).catch(() => 'refused');
      expected[name] = outcome instanceof RegExp ? 'refused' : cases.expected(outcome);
    }
    assert.deepEqual(actual, expected);
  });

  it("mean the same on the image's Node", async () => {
    const argv = ['--no-warnings', '--input-type=module', '-e', CLIENT];
    const child = spawn(await RATION_IMAGE.node(), argv, {
      cwd: PROJECT_ROOT,
      stdio: ['pipe', 'pipe', 'inherit'],
    });
    scratch.defer(() => child.kill());
    const replies = createInterface(child.stdout)[Symbol.asyncIterator]();
    async function send(kubeconfig) {
      child.stdin.write(`${kubeconfig}\n`);
      const failure = JSON.parse((await replies.next()).value);
      if (failure) throw new Error(failure);
    }
    for (const [name, make, outcome] of CASES) {
      if (outcome instanceof RegExp) await assert.rejects(cases.seen(make, send), { message: outcome }, name);
      else assert.deepEqual(await cases.seen(make, send), cases.expected(outcome), name);
    }
  });
});

describe('the API client on a real API server', () => {
  const scratch = useScratch();
  function connect(kubeconfig) {
    const client = new KubeClient({ kubeconfig });
    scratch.defer(() => client.close());
    return client;
  }

  it('impersonates the user that kubectl does', async () => {
    const lab = Lab.current();
    const config = JSON.parse(await lab.kubectl(['config', 'view', '--flatten', '--minify', '-o', 'json']));
    const extra = { 'a.test/team (100%)': ['x', 'ü'] };
    Object.assign(config.users[0].user, {
      as: 'Zoë',
      'as-uid': '7',
      'as-groups': ['dev, ops', '李'],
      'as-user-extra': extra,
    });
    const path = join(scratch.dir(), 'config');
    writeFileSync(path, JSON.stringify(config));
    const theirs = JSON.parse(await lab.kubectl(['--kubeconfig', path, 'auth', 'whoami', '-o', 'json']));
    const ours = await connect(path).request('POST', '/apis/authentication.k8s.io/v1/selfsubjectreviews', {
      body: {},
    });
    const groups = ['dev, ops', '李', 'system:authenticated'];
    assert.deepEqual(ours.status.userInfo, { username: 'Zoë', uid: '7', groups, extra });
    assert.deepEqual(ours.status, theirs.status);
  });

  it("lists again when its version is in the server's future, as after a restore, and not when it is valid", async () => {
    const client = connect(process.env.KUBECONFIG);
    const abort = new AbortController();
    scratch.defer(() => abort.abort());
    const watches = [0, 1e9].map((ahead) => {
      const counts = { lists: 0, watches: 0 };
      const stream = (...args) => (counts.watches++, client.stream(...args));
      async function list(path, request, onItem) {
        const { resourceVersion } = await client.list(path, request, onItem);
        const isFirst = !request.query.limit && ++counts.lists === 1;
        return { resourceVersion: String(Number(resourceVersion) + (isFirst ? ahead : 0)) };
      }
      const watch = new Watch({
        ...{ client: { list, stream }, log: recordingLog(), stallMs: 5000 },
        ...{ path: '/api/v1/namespaces', fieldSelector: 'metadata.name=default', schema: z.object({}) },
      });
      void watch.run(abort.signal);
      return { watch, counts };
    });
    await eventually(() => assert.ok(watches.every(({ watch }) => watch.current)));
    for (const { watch, counts } of watches) {
      counts.watches = 0;
      watch.refresh();
    }
    // The version is checked between the resumed watch and the next.
    const settled = ({ watch, counts }) => counts.watches >= 2 && watch.current;
    await eventually(() => assert.ok(watches.every(settled)), Lab.current().patience);
    assert.deepEqual(
      watches.map(({ counts }) => counts.lists),
      [1, 2],
    );
  });
});
