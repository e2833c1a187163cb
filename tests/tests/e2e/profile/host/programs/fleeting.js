// Each job is made, run until it is optimised, and collected. The collector moves what is left, so later jobs take the addresses of earlier ones.
const fs = require('fs');
const vm = require('vm');

fs.writeSync(1, 'ready\n');
fs.readSync(0, Buffer.alloc(1));
function run(number, ms) {
  const source = `(function job_${number}(end) {
    const step_${number} = (sum, i) => (sum * 31 + i) | 0;
    let sum = 0;
    while (performance.now() < end) sum += Array.from({ length: 99 }, (_, i) => step_${number}(sum, i)).length;
  })`;
  vm.runInThisContext(source, `made_${number}.js`)(performance.now() + ms);
  gc();
}

// tracer reads each library's table when it first meets it, which would take it longer than a job lives.
run(99, 500);
for (let number = 10; number < 26; number++) run(number, 80);
