// A server whose every twentieth request computes for 150 ms on the event loop. It is its own client, at each line of its input.
const http = require('http');
const { Worker, isMainThread, workerData } = require('worker_threads');

function rankProducts() {
  for (const end = performance.now() + 150; performance.now() < end; ) globalThis.rank = Math.sqrt(end);
}

async function client(port) {
  for (let request = 0; request < 60; request++) {
    await new Promise((done) => http.get({ host: '127.0.0.1', port }, (reply) => reply.resume().on('end', done)));
    await new Promise((done) => setTimeout(done, 10));
  }
}

if (isMainThread) {
  let requests = 0;
  const server = http.createServer((_, response) => {
    if (++requests % 20 === 0) rankProducts();
    response.end();
  });
  server.listen(0, '127.0.0.1', () => console.log('"ready"'));
  process.stdin.on('data', () => new Worker(__filename, { workerData: server.address().port }).on('exit', () => console.log(requests)));
} else client(workerData);
