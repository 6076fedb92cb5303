// Preloaded into `ration`, which has no flag for its /proc and /sys. It then sees those under $FAKE_HOST.
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { Server } from 'node:net';

const root = process.env.FAKE_HOST;
const FAKED = /^\/(sys\/|proc\/(\d+\/|sys\/|self\/mountinfo))/;
const CALLS = [
  'access',
  'exists',
  'lstat',
  'open',
  'readdir',
  'readFile',
  'readlink',
  'realpath',
  'stat',
  'statfs',
];

for (const api of [fs, fs.promises]) {
  for (const name of CALLS.flatMap((call) => [call, `${call}Sync`]).filter((name) => api[name])) {
    const real = api[name];
    const faked = (path, ...rest) =>
      real(typeof path === 'string' && FAKED.test(path) ? root + path : path, ...rest);
    api[name] = Object.defineProperties(faked, Object.getOwnPropertyDescriptors(real));
  }
}

/** As the kernel does, merges a written line into the rule for its device. A fake cgroup limits one device. */
function mergeRule(path, line) {
  const [device, ...fields] = String(line).trim().split(' ');
  const earlier = fs.readFileSync(path, 'utf8').match(/\w+=\w+/g) ?? [];
  const all = ['rbps=max', 'wbps=max', 'riops=max', 'wiops=max', ...earlier, ...fields];
  const rule = [...new Map(all.map((field) => [field.split('=')[0], field])).values()];
  fs.writeFileSync(
    `${path}.new`,
    rule.every((field) => field.endsWith('max')) ? '' : `${device} ${rule.join(' ')}\n`,
  );
  fs.renameSync(`${path}.new`, path);
}

const { open } = fs.promises;
fs.promises.open = async (path, ...rest) => {
  const handle = await open(path, ...rest);
  if (String(path).endsWith('/io.max'))
    handle.write = handle.writeFile = async (line) => mergeRule(path, line);
  return handle;
};
syncBuiltinESMExports();

// A file `proc/PID/unkillable` makes the process one that the agent has no right to kill.
const kill = process.kill.bind(process);
process.kill = (pid, signal) => {
  if (fs.existsSync(`${root}/proc/${pid}/unkillable`))
    throw Object.assign(new Error('kill EPERM'), { code: 'EPERM' });
  return kill(pid, signal);
};

// A port that was free a moment ago may be taken, so the kernel picks each one. The file `port-ASKED` then has it.
const { listen } = Server.prototype;
Server.prototype.listen = function (first, ...rest) {
  const asked = typeof first === 'number' ? first : first?.port;
  if (!asked) return listen.call(this, first, ...rest);
  this.once('listening', () => fs.writeFileSync(`${root}/port-${asked}`, String(this.address().port)));
  return listen.call(this, first === asked ? 0 : { ...first, port: 0 }, ...rest);
};
