// A Node server. Its argument chooses what each request does.
const http = require('http');

/** @param {number} ms */
function callBackend(ms) {
  return new Promise((resolve, reject) => {
    http.get(`http://127.0.0.1:8001/${ms}`, (reply) => reply.resume().on('end', resolve)).on('error', reject);
  });
}

async function checkFraud() {
  await callBackend(300);
}

/** @param {number[]} ids */
function findDuplicates(ids) {
  let count = 0;
  for (let i = 0; i < ids.length; i++)
    for (let j = 0; j < i; j++) if (ids[i] === ids[j]) count++;
  return count;
}

const mode = process.argv[2];
if (mode === 'healthy') setInterval(() => callBackend(0), 1000); // metrics

/** @param {number} n */
async function handle(n) {
  if (mode === 'healthy') await callBackend(1);
  if (mode === 'downstream' && n % 50 === 0) await checkFraud();
  if (mode === 'hot') globalThis.sink = findDuplicates(Array.from({ length: 3500 }, (_, i) => (i * n) % 9973));
}

let requests = 0;
const server = http.createServer(async (_, response) => {
  const n = ++requests;
  await handle(n);
  response.end(JSON.stringify({ id: n, name: 'widget' }));
});
server.listen(8000, '127.0.0.1');
