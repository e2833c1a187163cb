// As trio.c. It starts at a line of input. With a second argument it has run until it is optimised by then.
const fs = require('fs');

function step(sum, i) {
  return (Math.imul(Math.imul(Math.imul(sum, 31) ^ i, 33) ^ i, 37) + i) | 0;
}

function churn(ms) {
  let sum = 0;
  for (const end = performance.now() + ms; performance.now() < end; )
    for (let i = 0; i < 5000; i++) sum = step(sum, i);
  globalThis.sink = sum;
}

function heavy(ms) {
  churn(3 * ms);
}

function light(ms) {
  churn(ms);
}

function nap(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2 * ms);
}

function rounds(count, ms) {
  for (let round = 0; round < count; round++) {
    heavy(ms);
    light(ms);
    nap(ms);
  }
}

if (process.argv[3]) rounds(30000, 0.0001);
fs.writeSync(1, 'ready\n');
fs.readSync(0, Buffer.alloc(1));
rounds(Number(process.argv[2]), 100);
