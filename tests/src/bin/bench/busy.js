// Keeps a CPU busy for each line of its input, and prints what it measured.
const fs = require('fs');

/** Has TypeScript's compiler translate a source in memory, which runs thousands of functions in deep stacks. Returns the seconds that it took. */
function compile(times, library) {
  const typescript = require(`${library}/typescript.js`);
  const source = fs.readFileSync(`${library}/_tsc.js`, 'utf8').split('\n// src/compiler/parser.ts')[0];
  const start = performance.now();
  for (let i = 0; i < times; i++) typescript.transpileModule(source, { compilerOptions: { target: 'es2015' } });
  return (performance.now() - start) / 1000;
}

/** Reads the clock under a deep stack. Returns the share of the time in which it was kept from doing so. */
function gaps(depth, ms) {
  if (depth > 0) return gaps(depth - 1, ms);
  const start = performance.now();
  let [last, lost] = [start, 0];
  while (last - start < ms) {
    const now = performance.now();
    if (now - last > 0.001) lost += now - last;
    last = now;
  }
  return lost / (last - start);
}

const [job, amount, library] = process.argv.slice(2);
fs.writeSync(1, '"ready"\n');
while (fs.readSync(0, Buffer.alloc(1)))
  fs.writeSync(1, `${job === 'gaps' ? gaps(100, Number(amount)) : compile(Number(amount), library)}\n`);
