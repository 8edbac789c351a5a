// The same as witness.c, for a runtime that compiles its code as it runs. It inherits its lock.
const fs = require("fs");
const ending = Number(process.argv[3]);
const numbers = require("os").constants.signals;

function work() {
    let sum = 0;
    for (let size = 1; size < 3000; size += 37)
        for (const byte of Buffer.alloc(2 * size, size))
            sum = (Math.imul(sum, 31) + byte) >>> 0;
    return sum;
}

const expected = work();
for (const name of ["SIGUSR1", "SIGUSR2", "SIGHUP", "SIGALRM"])
    process.on(name, () => fs.writeSync(1, `${numbers[name]}\n`));
process.stdin.on("data", () => {
    fs.writeSync(1, `sum ${expected}\n`);
    if (ending < 0)
        process.kill(process.pid, -ending);
    process.exit(ending);
});
fs.writeSync(1, `${process.pid}\n`);
(function again() {
    if (work() !== expected)
        process.abort();
    setTimeout(again, Number(process.env.WITNESS_REST_MS));
})();
