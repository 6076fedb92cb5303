// What a tenant can send to the extender's port, and the pods that it can have the scheduler send.
import { once } from 'node:events';
import { request } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { gpu } from '../../device-plugin/gpu-pod.ts';
import { podObject } from '../objects.ts';

export const MIB = 2 ** 20;
/** All of 127.0.0.0/8 is the loopback device's. */
export const TENANT_ADDRESS = '127.0.0.2';

export const repeated = (element, count) => `${`${element},`.repeat(count - 1)}${element}`;
export const nested = (depth) => `${'{"0":'.repeat(depth)}1${'}'.repeat(depth)}`;
export const podText = (spec = '', metadata = '') =>
  `{"metadata":{"uid":"u","name":"p"${metadata && `,${metadata}`}},"spec":{${spec}}}`;
export const withNames = (pod, names = '"a"') => `{"Pod":${pod},"NodeNames":[${names}]}`;
export const withNodes = (items) => `{"Pod":${podText()},"Nodes":{"items":[${items}]}}`;

/** The containers of a pod that fits no node of up to 8 GPUs, which only trying every arrangement would show. */
export function hardContainers(count) {
  const container = (name, core, memory) => ({ name, resources: { limits: gpu(core, memory) } });
  return {
    initContainers: Array.from({ length: count - 9 }, (_, index) => container(`init-${index}`, 90, 3)),
    containers: Array.from({ length: 9 }, (_, index) => container(`app-${index}`, 51 + index, 3)),
  };
}

export const hardPod = (name, count, options) =>
  podObject(name, undefined, { ...hardContainers(count), ...options });

/** A list of UUIDs of `length` characters that ends with `last`. */
export function uuidList(length, last) {
  const others = Array.from(
    { length: length / 13 },
    (_, index) => `GPU-f${index.toString(16).padStart(7, '0')},`,
  );
  return `${others.slice(0, Math.floor((length - last.length) / 13)).join('')}${last}`.padEnd(length);
}

/** Gives `{ status, body }`. The status is the error's code if the connection breaks first. */
export function post(port, verb, body, localAddress) {
  return new Promise((resolve) => {
    const options = { host: '127.0.0.1', port, path: `/${verb}`, method: 'POST', localAddress };
    const broke = ({ code }) => resolve({ status: code, body: '' });
    request(options, (response) =>
      text(response).then((body) => resolve({ status: response.statusCode, body }), broke),
    )
      .on('error', broke)
      .end(body);
  });
}

export const head = (header) => `POST /filter HTTP/1.1\r\nHost: a\r\n${header}\r\n\r\n`;

/** Connects, writes `parts` and sends no more. The socket's `heard` is what has come back. */
export async function sendAndStall(port, parts, localAddress) {
  const socket = Object.assign(connect({ host: '127.0.0.1', port, localAddress }), { heard: '' });
  socket.on('error', () => {}).on('data', (chunk) => (socket.heard += chunk.toString('latin1', 0, 200)));
  await once(socket, 'connect');
  for (const part of parts) await new Promise((resolve) => socket.write(part, resolve));
  return socket;
}
