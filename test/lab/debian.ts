import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseEnv } from 'node:util';
import { cached } from './cache.ts';
import { dyingWithUs, run, which } from './command.ts';
import { progress } from './progress.ts';

const KEYRING = '/usr/share/keyrings/debian-archive-keyring.gpg';

/** This machine's distribution, such as `{ id: 'debian', version: 12, suite: 'bookworm' }`. */
export function distribution() {
  const release = existsSync('/etc/os-release') ? parseEnv(readFileSync('/etc/os-release', 'utf8')) : {};
  return { id: release.ID, version: Number(release.VERSION_ID), suite: release.VERSION_CODENAME };
}

/** Lines for `sources.list`: the machine's own suites, or another Debian `suite` or `area` from the same mirror. */
async function sources(suite, area) {
  if (!which('apt-get')) throw new Error('apt-get, which fetches them from Debian, is not on PATH');
  const own = distribution();
  const format = ['--no-release-info', '--format', '$(REPO_URI) $(RELEASE) $(COMPONENT)'];
  const targets = [...new Set((await run(['apt-get', 'indextargets', ...format])).split('\n'))]
    .map((line) => line.split(' '))
    .filter(([, , component]) => ['main', 'universe'].includes(component));
  // Only the distribution's own mirror carries its `-updates`; a vendor's may well use the bare name.
  const [mirror] =
    targets.find(([, release]) => release === `${own.suite}-updates`) ??
    targets.find(([, release]) => release === own.suite) ??
    [];
  if (!mirror) throw new Error(`apt's configuration names no mirror of "${own.suite}"`);
  const deb = own.id === 'debian' && existsSync(KEYRING) ? `deb [signed-by=${KEYRING}]` : 'deb';
  if (suite === own.suite && area === 'main')
    return targets
      .filter(([uri, release]) => uri === mirror || release === `${suite}-security`)
      .map((target) => `${deb} ${target.join(' ')}`);
  if (own.id !== 'debian') throw new Error(`apt's configuration names no mirror of Debian "${suite}"`);
  return [`${deb} ${mirror} ${suite} ${area}`];
}

/**
 * Downloads packages into `work` with an apt state of its own, and gives the files. `dependencies` is `none`,
 * `missing` (those that this machine lacks) or `all`. `area` may be `non-free`.
 */
export async function downloadDebs(work, { suite, area = 'main', packages, dependencies }, signal) {
  const archives = join(work, 'archives');
  for (const dir of ['lists/partial', 'archives/partial']) mkdirSync(join(work, dir), { recursive: true });
  writeFileSync(join(work, 'sources.list'), (await sources(suite, area)).join('\n') + '\n');
  // A file, as only that can clear the machine's hooks, which would write outside `work`.
  writeFileSync(
    join(work, 'apt.conf'),
    `#clear APT::Update::Pre-Invoke;
     #clear APT::Update::Post-Invoke;
     #clear APT::Update::Post-Invoke-Success;
     #clear APT::Default-Release;
     #clear Acquire::IndexTargets::deb::DEP-11;
     Dir::Etc::SourceList "${work}/sources.list";
     Dir::Etc::SourceParts "-";
     Dir::State::Lists "${work}/lists";
     Dir::State::extended_states "${work}/extended_states";
     ${dependencies === 'missing' ? '' : 'Dir::State::Status "/dev/null";'}
     Dir::Cache "${work}";
     Dir::Cache::Archives "${archives}";
     Dir::Log "${work}";
     Debug::NoLocking "true";
     Acquire::Languages "none";
     Acquire::Retries "3";
     APT::Install-Recommends "false";
     APT::Sandbox::User "root";\n`,
  );
  const apt = (...args) =>
    run(dyingWithUs(['apt-get', '-qq', '-c', join(work, 'apt.conf'), ...args]), { cwd: archives, signal });
  await apt('update', '--error-on=any');
  if (dependencies === 'none') await apt('download', ...packages);
  else await apt('install', '--download-only', '--reinstall', ...packages);
  return readdirSync(archives)
    .filter((file) => file.endsWith('.deb'))
    .map((file) => join(archives, file));
}

/** Unpacks packages as a cache entry, running none of their scripts, and gives its folder. */
export function debianPackages(name, request, signal) {
  const { suite = distribution().suite, area, packages, dependencies = 'none' } = request;
  const install = async (entry, work) => {
    const debs = await downloadDebs(work, { suite, area, packages, dependencies }, signal);
    progress(`installing ${packages.join(', ')} from ${suite}`);
    for (const deb of debs) await run(dyingWithUs(['dpkg', '-x', deb, entry]), { signal });
  };
  return cached(`${name}-${suite}`, install, signal);
}

/** `LD_LIBRARY_PATH` for a program that was unpacked under `root` with its libraries. */
export function libraryPath(root) {
  const triplet = `${process.arch === 'arm64' ? 'aarch64' : 'x86_64'}-linux-gnu`;
  return [`usr/lib/${triplet}`, `lib/${triplet}`, `usr/lib/${triplet}/ceph`, 'usr/lib']
    .map((dir) => join(root, dir))
    .join(':');
}
