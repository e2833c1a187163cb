// Has TypeScript's compiler check the types of its own library, several times over.
const library = process.argv[2];
const typescript = require(`${library}/typescript.js`);

for (let round = 0; round < 8; round++) {
  const program = typescript.createProgram([`${library}/typescript.d.ts`], { lib: ['lib.esnext.full.d.ts'], types: [] });
  if (typescript.getPreEmitDiagnostics(program).length > 0) process.exit(1);
}
