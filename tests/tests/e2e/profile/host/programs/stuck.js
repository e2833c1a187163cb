// Two threads wait below functions of each tier. They print their own tracebacks, outermost first, and wait again at each byte of input.
const fs = require('fs');
const path = require('path');
const { Worker, isMainThread, workerData } = require('worker_threads');

Error.stackTraceLimit = Infinity;
Error.prepareStackTrace = (_, calls) => calls;
const shared = isMainThread ? new Int32Array(new SharedArrayBuffer(8)) : workerData;

function report(error) {
  const own = error.stack.filter((call) => call.getFileName() === __filename);
  const places = own.map((call) => `${call.getFunctionName() ?? ''} (${path.basename(__filename)}:${call.getLineNumber()})`);
  fs.writeFileSync(isMainThread ? 'main.json' : 'worker.json', JSON.stringify(places.reverse()));
  if (isMainThread) {
    Atomics.wait(shared, 1, 0);
    fs.writeSync(1, 'stuck\n');
  } else {
    Atomics.store(shared, 1, 1);
    Atomics.notify(shared, 1);
  }
}

function block() {
  if (isMainThread) while (fs.readSync(0, Buffer.alloc(1))) Atomics.notify(shared, 0);
  else for (;;) Atomics.wait(shared, 0, 0);
  process.exit();
}

function wait(isReal) {
  if (isReal) report(new Error()), block();
}

function inlined(isReal) {
  wait(isReal);
  return 1;
}

function optimised(isReal) {
  const before = isReal ? 2 : 3;
  return before + inlined(isReal);
}

function baseline(isReal) {
  // A large number takes a wide bytecode.
  let total = 100000;
  total += optimised(isReal);
  return total;
}

class Größe {
  constructor() {
    [1].forEach(() => {
      baseline(true);
    });
  }
}

function recurse(depth) {
  if (depth === 0) new Größe();
  else recurse(depth - 1);
}

%NeverOptimizeFunction(wait);
%PrepareFunctionForOptimization(inlined);
%PrepareFunctionForOptimization(optimised);
baseline(false);
%OptimizeFunctionOnNextCall(optimised);
%CompileBaseline(baseline);
baseline(false);
if (isMainThread) new Worker(__filename, { workerData: shared }).on('online', () => recurse(40));
else recurse(3);
