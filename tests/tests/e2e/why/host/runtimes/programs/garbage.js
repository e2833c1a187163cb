// For each line of its input, has a large live set collected a few times. It answers with how long each collection took.
const live = Array.from({ length: 2_000_000 }, (_, id) => ({ id, next: { id } }));

/** @type {number[]} */
const lengthsNs = [];
new PerformanceObserver((list) => {
  lengthsNs.push(...list.getEntries().map((entry) => Math.round(entry.duration * 1e6)));
}).observe({ entryTypes: ['gc'] });

process.stdin.on('data', () => {
  lengthsNs.length = 0;
  for (let round = 0; round < 3; round++) {
    globalThis.gc();
    for (const start = Date.now(); Date.now() < start + 30; ) live[round].id++;
  }
  setTimeout(() => console.log(JSON.stringify(lengthsNs)), 20);
});
console.log('"ready"');
