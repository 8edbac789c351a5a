// Compresses, hashes and parses in the main thread and in a worker, and prints a digest of the results.
const crypto = require('crypto'), vm = require('vm'), zlib = require('zlib');
const {Worker, isMainThread, parentPort} = require('worker_threads');

function work(rounds) {
    const digest = crypto.createHash('sha256');
    for (let round = 0; round < rounds; round++) {
        const text = JSON.stringify({round, words: Array.from({length: round % 50}, (_, i) => `word ${i * round}`)});
        const copy = round % 10 ? Buffer.from(text) : zlib.gunzipSync(zlib.gzipSync(text));
        digest.update(crypto.createHmac('sha1', `key ${round}`).update(copy).digest());
        digest.update(new Uint8Array(round % 3000).fill(round));
        digest.update(String(new vm.Script(`(${text}).words.length + ${round}`).runInThisContext()));
    }
    return digest.digest('hex');
}

const rounds = 500 * process.env.SIZE;
if (isMainThread) {
    new Worker(__filename).on('message', console.log);
    console.log(work(rounds));
} else {
    parentPort.postMessage(work(rounds));
}
