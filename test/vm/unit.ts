import { writeFileSync } from 'node:fs';
import { Daemon, logFile } from '../lab/daemon.ts';

/** `ExecMainCode` when the process has exited, and was not killed. */
const CLD_EXITED = '1';

/** A daemon that is a systemd service in the VM. Here `log` is asynchronous. */
export class Unit extends Daemon {
  #vm;

  constructor(vm, name, probe) {
    super(vm.paths, { name, probe, patience: vm.patience });
    this.#vm = vm;
  }

  /** Copies its journal to the lab's logs too. If the VM has gone, that copy is all there is. */
  async log() {
    await journalOf(this.#vm, this.name).then(
      (journal) => writeFileSync(logFile(this.#vm.paths, this.name), journal),
      () => {},
    );
    return super.log();
  }

  async spawn() {
    const vm = this.#vm;
    await vm.run(['systemctl', 'start', this.name]);
    const pid = Number((await this.#properties()).ExecMainPID);
    const watcher = await vm.machine.spawn(['tail', `--pid=${pid}`, '--follow', '/dev/null'], {
      onOutput() {},
    });
    // The watcher fails only if the VM has gone.
    const exited = watcher.exited.then((status) => status || this.#exitStatus());
    const kill = (signal) =>
      vm.machine.attempt(['systemctl', 'kill', '--kill-whom=main', `--signal=${signal}`, this.name]);
    return { pid, exited, kill };
  }

  async #properties() {
    const lines = await this.#vm.run([
      'systemctl',
      'show',
      '--property=ExecMainPID,ExecMainCode,ExecMainStatus',
      this.name,
    ]);
    return Object.fromEntries(lines.split('\n').map((line) => line.split('=')));
  }

  async #exitStatus() {
    const { ExecMainCode, ExecMainStatus } = await this.#properties();
    return Number(ExecMainStatus) + (ExecMainCode === CLD_EXITED ? 0 : 128);
  }
}

/** What the service's own processes have printed, without systemd's remarks on it. */
export const journalOf = (vm, name) =>
  vm.run(['journalctl', '--output=cat', `_SYSTEMD_UNIT=${name}.service`]);
