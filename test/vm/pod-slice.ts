/** The systemd slice of a running pod: `{ unit, dir }`. Spelt out here, so that it can judge the product's search. */
export function podSlice({ metadata, status }) {
  const parents = ['kubepods'];
  if (status.qosClass !== 'Guaranteed') parents.push(`kubepods-${status.qosClass.toLowerCase()}`);
  const unit = `${parents.at(-1)}-pod${metadata.uid.replaceAll('-', '_')}.slice`;
  return { unit, dir: ['/sys/fs/cgroup', ...parents.map((name) => `${name}.slice`), unit].join('/') };
}
