import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { pipeline, Transform } from 'node:stream';
import { API_SERVER } from '../lab/layout.ts';

/** Lies between the agents and the API server, and can make its answers late. kubelet then runs ahead of the agents. */
export class SlowProxy {
  #delayMs = 0;
  #until = 0;
  #server;

  /** It listens on the API server's own address, which the certificate names. */
  static async listen(target = new URL(API_SERVER)) {
    const proxy = new SlowProxy();
    proxy.#server = createServer({ noDelay: true }, (client) => {
      const upstream = connect({ host: target.hostname, port: target.port, noDelay: true });
      pipeline(client, upstream, proxy.#delay(), client, () => {});
    });
    await once(proxy.#server.listen(0, target.hostname).unref(), 'listening');
    proxy.url = `https://${target.hostname}:${proxy.#server.address().port}`;
    return proxy;
  }

  /** Writes a copy of a kubeconfig that goes through the proxy, and gives its path. */
  kubeconfig(original) {
    const config = JSON.parse(readFileSync(original, 'utf8'));
    config.clusters[0].cluster.server = this.url;
    writeFileSync(`${original}.proxied`, JSON.stringify(config));
    return `${original}.proxied`;
  }

  slowDown(delayMs, forMs) {
    [this.#delayMs, this.#until] = [delayMs, performance.now() + forMs];
  }

  close() {
    this.#server.close();
  }

  /** Each chunk is late by the delay, and the delays do not add up. */
  #delay() {
    let sent = Promise.resolve();
    const late = new Transform({
      transform: (chunk, _, next) => {
        const isSlow = performance.now() < this.#until;
        const due = isSlow && new Promise((resolve) => setTimeout(resolve, this.#delayMs));
        sent = Promise.all([sent, due]).then(() => late.push(chunk));
        next();
      },
      flush: (done) => void sent.then(() => done()),
    });
    return late;
  }
}
