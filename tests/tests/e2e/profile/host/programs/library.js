// Spends its time in OpenSSL, whose assembly uses the frame pointer's register for data.
const crypto = require('crypto');
const fs = require('fs');

function digest(data) {
  crypto.createHash('sha512').update(data).digest();
}

const data = Buffer.alloc(1 << 22);
fs.writeSync(1, 'ready\n');
fs.readSync(0, Buffer.alloc(1));
for (const end = Date.now() + 700; Date.now() < end; ) digest(data);
