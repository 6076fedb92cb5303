import { cpSync, mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { run } from '../../lab/command.ts';
import { condaPackages } from '../../lab/conda.ts';
import { addBusybox, addLinked, image } from '../../lab/images.ts';
import { nodePrograms } from '../../lab/programs.ts';
import { writeTree } from '../../scratch.ts';

const VERSION = 17;
/** busybox, and conda-forge's PostgreSQL with pgbench. */
export const POSTGRESQL_IMAGE = `lab.test/postgresql:${VERSION}`;
export const POSTGRESQL_UID = 999;

const PROGRAMS = ['postgres', 'initdb', 'pg_ctl', 'pgbench'];
/** What initdb and the server load. The rest of the prefix would only slow the image's import. */
const FILES =
  /^(lib\/(plpgsql|dict_snowball)\.so|share\/([^/]+\.\w+|extension\/plpgsql.*|timezonesets|tsearch_data))$/;

/** Builds the image's archive unless it is cached, and gives its path. */
export function postgresqlImage(signal) {
  const fill = async (root) => {
    const prefix = await condaPackages(`postgresql-${VERSION}`, [`postgresql=${VERSION}`], signal);
    await addBusybox(root, (await nodePrograms(signal)).busybox);
    for (const program of PROGRAMS) await addLinked(root, { path: join(prefix, 'bin', program) });
    for (const file of readdirSync(prefix, { recursive: true }))
      if (FILES.test(file)) cpSync(join(prefix, file), join(root, file), { recursive: true });
    // The programs look for those files under the prefix that they were installed to.
    const installedTo = dirname((await run([join(prefix, 'bin/pg_config'), '--sharedir'])).trim());
    mkdirSync(join(root, dirname(installedTo)), { recursive: true });
    symlinkSync('/', join(root, installedTo));
    writeTree(root, { 'etc/passwd': `postgres:x:${POSTGRESQL_UID}:${POSTGRESQL_UID}::/tmp:/bin/sh\n` });
  };
  return image(`postgresql-${VERSION}`, POSTGRESQL_IMAGE, fill, signal);
}
