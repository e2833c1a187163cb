// @ts-check
/** @param {number} end */
function hotFunction(end) {
  let sum = 0;
  while (Date.now() < end) for (let i = 0; i < 1e6; i++) sum = (sum * 31 + i) | 0;
  return sum;
}
for (let round = 0; round < 15; round++) hotFunction(Date.now() + 100);
