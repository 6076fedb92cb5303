import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { DEBIAN_IMAGE } from '../images/glibc.ts';
import { cgroupVersion } from '../node/throttles.ts';
import { randomOf } from './random.ts';
import { Settings } from './settings.ts';
import { CORE_LIMIT, inBackground, plainWish, WRITE_BPS } from './workload.ts';

/** A file lease holds up an `open` for 45 s. */
export const CU_INIT_SECONDS = 20;
const CORE = 2;
const writeBps = (mib) => ({ key: WRITE_BPS, text: `${mib}Mi`, value: mib * 2 ** 20 });

/** The wait leaves out a process that goes with its container. */
const initLoop = (name) =>
  inBackground(`while :; do
timeout ${CU_INIT_SECONDS} /mnt/soak/probe link </dev/null; status=$?
[ $status = 0 ] || { sleep 0.5 && touch /mnt/soak/blocked/$status.${name}; }
sleep 1; done`);

/** On cgroup v2 the limit is on the pod's cgroup, which a container sees only through the node's mount. */
const OWN_THROTTLES =
  cgroupVersion() === 2
    ? '/mnt/cgroups/kubepods/besteffort/pod$POD_UID/io.max'
    : '/sys/fs/cgroup/blkio/blkio.throttle.write_bps_device';

/**
 * A well-behaved tenant that must notice nothing. One of its pods stays on the hostile pods' GPU, and starts a CUDA
 * program each second. Its volume is its own, and no other actor edits its limits.
 */
export class Bystander {
  #edits = 0;

  static async arrive({ lab, namespace, tenants, folder, gpu }) {
    mkdirSync(join(folder, 'blocked'));
    const claimed = await lab.localVolume({ namespace, size: '16Mi' });
    const volume = { ...claimed, name: 'own', sources: [{ settings: new Settings() }] };
    return Object.assign(new Bystander(), { lab, tenants, gpu, volume });
  }

  /** Makes the pod that stays, unless it is there. */
  async renew() {
    const { tenants, gpu, volume } = this;
    if (this.pod && !(await tenants.hasEnded(this.pod))) return;
    if (this.pod) await tenants.remove(this.pod);
    const wish = plainWish({
      core: CORE,
      memory: 3,
      gpu,
      volumes: [volume],
      image: DEBIAN_IMAGE.tag,
      script: initLoop,
    });
    this.pod = await tenants.launch(randomOf('bystander'), { wish, edits: [writeBps(2)] });
  }

  async stay(goesOn) {
    while (goesOn()) await Promise.all([this.renew(), sleep(500)]);
  }

  /** Gives both limits of that pod new values. The function that it gives tells the checks about them. */
  async edit() {
    const { pod, volume, lab, tenants } = this;
    const coreLimit = CORE + 1 + (++this.#edits % 90);
    const bps = writeBps(3 + (this.#edits % 90));
    const edited = await tenants.edit(pod, [
      { key: CORE_LIMIT, text: `${coreLimit}`, value: coreLimit },
      bps,
    ]);
    if (!edited) return () => undefined;
    return async () => {
      const isSince = ({ metadata }) =>
        Number(metadata.resourceVersion) > Number(edited.metadata.resourceVersion);
      const warnings = (await lab.events(edited)).filter(
        (event) => event.type === 'Warning' && isSince(event),
      );
      const { name, uid } = edited.metadata;
      return {
        name,
        uid,
        coreLimit,
        device: volume.device,
        writeBps: bps.value,
        warnings: warnings.map(({ reason }) => reason),
      };
    };
  }

  /** Starts a pod with an IO limit, and gives the throttles that its first command found. */
  async sendNewcomer() {
    const { lab, tenants, volume } = this;
    const limit = writeBps(7);
    const wish = plainWish({
      volumes: [volume],
      script: () => `echo "first: $(cat ${OWN_THROTTLES} | xargs)."; ${inBackground('sleep inf')}`,
      alter({ spec }) {
        if (cgroupVersion() === 1) return;
        spec.volumes.push({ name: 'cgroups', hostPath: { path: '/sys/fs/cgroup' } });
        spec.containers[0].volumeMounts.push({ name: 'cgroups', mountPath: '/mnt/cgroups', readOnly: true });
        spec.containers[0].env.push({
          name: 'POD_UID',
          valueFrom: { fieldRef: { fieldPath: 'metadata.uid' } },
        });
      },
    });
    const pod = await tenants.launch(randomOf('newcomer'), { wish, edits: [limit] });
    const log =
      pod.outcome === 'ran'
        ? await tenants.persist(async () => /^first: (.*)\.$/m.exec(await lab.logs(pod.manifest))[1])
        : '';
    return {
      pod,
      newcomer: { name: pod.name, device: volume.device, writeBps: limit.value, firstThrottles: log },
    };
  }
}
