/** The raw HTTP reply that the first container of a busybox pod gets for `url`. */
export function fetchFrom(lab, pod, url) {
  const { hostname, port, pathname } = new URL(url);
  // nc closes its side at the end of its input, and the server then drops a reply that it has not begun.
  const script = `{ printf 'GET %s HTTP/1.0\\r\\n\\r\\n' "$2"; sleep 1; } | nc "$0" "$1"`;
  return lab.exec(pod, pod.spec.containers[0].name, ['sh', '-c', script, hostname, port, pathname]);
}
