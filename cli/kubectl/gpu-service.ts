// `cordon`, `drain` and `uncordon` edit two annotations of the node, with the user's own rights.
import * as z from 'zod';
import { loadNodeAnnotations, parseGpuSelection } from '../../device-plugin/index.js';
import { GPU_NODE_KEYS } from '../../shared/annotation-keys.js';
import { shortUuid } from '../../shared/gpu/gpu-uuid.js';
import { strings } from '../../shared/kube/pod.js';
import { gpusOf, type ReportedGpu } from '../../shared/report/node-report.js';
import { messageOf, RationError } from '../../shared/service/ration-error.js';
import { absentOrHidden, type Api, hasStatus } from './api.js';
import { someOf } from './figures.js';
import { getReport } from './node-reports.js';

export type ServiceChange = 'cordon' | 'drain' | 'uncordon';

/** kubelet's own writes to the node can come between a read and its patch. */
const MAX_ATTEMPTS = 5;
const DONE = { cordon: 'cordoned', drain: 'draining', uncordon: 'uncordoned' };

const nodeSchema = z.object({ metadata: z.object({ resourceVersion: z.string(), annotations: strings }) });

/** Gives the lines to print. */
export async function changeService(
  api: Api,
  change: ServiceChange,
  node: string,
  typed: string,
): Promise<string[]> {
  const { entriesOf, gpusNamed } = await loadNodeAnnotations();
  const path = `/api/v1/nodes/${node}`;
  let { metadata } = await api.get(path, nodeSchema);
  const report = (await getReport(api, node).catch(absentOrHidden))?.report;
  const gpus = report && gpusOf(report);
  /** UUIDs, which do not shift as indexes do when a card goes. Without a report, only the agent can match an entry. */
  const namesOf = (entry: string): string[] =>
    gpus ? gpusNamed(entry, gpus).map(({ uuid }) => uuid) : asTyped(entry);

  const entries = entriesOf(typed);
  const isListed = (entry: string): boolean =>
    [GPU_NODE_KEYS.cordon, GPU_NODE_KEYS.drain].some((key) =>
      entriesOf(metadata.annotations[key] ?? '').includes(entry),
    );
  // An entry for a card that has gone can still be taken out.
  const unknown =
    entries.length === 0
      ? typed
      : entries.find((entry) => namesOf(entry).length === 0 && !(change === 'uncordon' && isListed(entry)));
  if (unknown !== undefined) {
    const choice = gpus
      ? `it has ${gpus.map(({ index, uuid }) => `${index} (${shortUuid(uuid)})`).join(', ') || 'none'}`
      : 'write indexes, UUIDs or all';
    throw new RationError('not-found', `"${unknown}" names no GPU of node ${node}; ${choice}`);
  }
  const wanted = [...new Set(entries.flatMap(namesOf))];

  function edited(value = ''): string | null {
    const listed = entriesOf(value);
    if (change !== 'uncordon') {
      const covered = listed.flatMap(namesOf);
      return [...listed, ...wanted.filter((name) => !covered.includes(name))].join(',');
    }
    if (entries.includes('all')) return null;
    const left = listed.flatMap((entry) => {
      const names = namesOf(entry);
      if (entries.includes(entry)) return [];
      return names.some((name) => wanted.includes(name))
        ? names.filter((name) => !wanted.includes(name))
        : entry;
    });
    return left.join(',') || null;
  }

  const keys = change === 'uncordon' ? [GPU_NODE_KEYS.cordon, GPU_NODE_KEYS.drain] : [GPU_NODE_KEYS[change]];
  let annotations: Record<string, string | null>;
  for (let attempt = 1; ; attempt++) {
    annotations = Object.fromEntries(keys.map((key) => [key, edited(metadata.annotations[key])]));
    try {
      await api.client.request('PATCH', path, {
        body: { metadata: { resourceVersion: metadata.resourceVersion, annotations } },
      });
      break;
    } catch (error) {
      if (hasStatus(error, 403))
        throw new RationError(
          'unavailable',
          `${change} needs your own right to patch node ${node}: ${messageOf(error)}`,
        );
      if (!hasStatus(error, 409) || attempt === MAX_ATTEMPTS) throw error;
      ({ metadata } = await api.get(path, nodeSchema));
    }
  }

  if (gpus) {
    const chosen = gpus.filter(({ uuid }) => wanted.includes(uuid));
    const drained = entriesOf(metadata.annotations[GPU_NODE_KEYS.drain] ?? '').flatMap(namesOf);
    const lines = chosen.map((gpu) =>
      describe(change === 'cordon' && drained.includes(gpu.uuid) ? 'drain' : change, node, gpu),
    );
    const hasPods = change === 'drain' && chosen.some(({ allocations }) => allocations.length > 0);
    const note =
      'note: the component `eviction` evicts those that have a controller; delete any others yourself. `top gpus` then shows Released';
    return lines.length === 0
      ? [`node/${node} GPU ${typed} ${DONE[change]}`]
      : [...lines, ...(hasPods ? [note] : [])];
  }
  const now = Object.entries(annotations).map(
    ([key, value]) => `${key} is ${value === null ? 'unset' : `"${value}"`}`,
  );
  return [
    `node/${node}: ${now.join(', and ')}`,
    `note: without its NodeReport, "${typed}" is not checked against the node's GPUs`,
  ];
}

function asTyped(entry: string): string[] {
  try {
    const selection = parseGpuSelection(entry);
    return selection === 'all' ? [selection] : selection.map(String);
  } catch {
    return [];
  }
}

function describe(change: ServiceChange, node: string, { index, uuid, allocations }: ReportedGpu): string {
  const pods = allocations.map(({ consumer }) => consumer.split('/', 2).join('/'));
  const holders = change === 'uncordon' || pods.length === 0 ? '' : `; it still has ${someOf(pods, 5)}`;
  return `node/${node} GPU ${index} (${shortUuid(uuid)}) ${DONE[change]}${holders}`;
}
