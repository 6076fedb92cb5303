/** Runs fio with direct IO in a container, and gives its report of the job. */
export async function fio(lab, pod, container, options) {
  const all = { name: 'job', direct: 1, 'output-format': 'json', ...options };
  const flags = Object.entries(all).map(([name, value]) => `--${name}=${value}`);
  return JSON.parse(await lab.exec(pod, container, ['fio', ...flags])).jobs[0];
}
