import { quantile } from '../figures.ts';
import { RAMP_SECONDS } from './loads.ts';
import { POSTGRESQL_IMAGE, POSTGRESQL_UID } from './postgresql-image.ts';

export const POSTGRESQL_CONTAINER = {
  name: 'postgresql',
  image: POSTGRESQL_IMAGE,
  securityContext: { runAsUser: POSTGRESQL_UID },
};

const CLIENTS = 8;
const SETTINGS = [
  // Like a database much larger than its memory, it reads a page for most transactions, and must write one out.
  'shared_buffers=2MB',
  // Nothing that would fall into one run and not another.
  ...['autovacuum=off', 'checkpoint_timeout=1h'],
  ...['wal_level=minimal', 'max_wal_senders=0', 'max_connections=20', 'listen_addresses='],
];

/** pgbench's `simple-update` on a table of 130 MiB that no cache holds. Each commit is synchronous. */
export const postgresql = {
  /** Makes the database and starts its server, once. */
  async setUp({ shells }, dir) {
    await shells.postgresql(
      `export PGDATA=${dir}/postgresql
       initdb --no-sync --no-locale --wal-segsize=64 ${SETTINGS.map((each) => `--set ${each}`).join(' ')}
       pg_ctl start --log=/tmp/server.log --timeout=300
       pgbench --initialize --init-steps=dtGp --fillfactor=10
       pg_ctl restart --log=/tmp/server.log --timeout=300`,
    );
  },

  beforeEach: ({ vm }) => vm.run(['sh', '-c', 'sync && echo 1 >/proc/sys/vm/drop_caches']),

  async run({ shells }, dir, seconds) {
    const log = await shells.postgresql(
      `cd /tmp
       pgbench --builtin=simple-update --protocol=prepared --no-vacuum --client=${CLIENTS} \\
         --time=${RAMP_SECONDS + seconds} --log >/dev/null
       cat pgbench_log.* && rm pgbench_log.*`,
    );
    const transactions = log
      .trim()
      .split('\n')
      .map((line) => line.split(' ').map(Number))
      .map(([, , micros, , endSeconds, endMicros]) => ({
        ms: micros / 1e3,
        end: endSeconds + endMicros / 1e6,
      }));
    const from = transactions[0].end - transactions[0].ms / 1e3 + RAMP_SECONDS;
    const measured = transactions.filter(({ end }) => end >= from);
    const ms = (q) =>
      quantile(
        measured.map((each) => each.ms),
        q,
      ) ?? Infinity;
    return {
      rate: measured.length / Math.max(seconds, transactions.at(-1).end - from),
      p50: ms(0.5),
      p99: ms(0.99),
    };
  },
};
