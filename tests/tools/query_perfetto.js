// query_perfetto.js DIRECTORY TRACE SQL...: asks Perfetto's trace processor, the WebAssembly build in DIRECTORY.
// Each query must give one text, and gets one line.
"use strict";
const fs = require("fs"), path = require("path"), vm = require("vm");
const [directory, trace, ...queries] = process.argv.slice(2);
const [APPEND, FINALIZE, QUERY] = [1, 2, 3];

const varint = number => number < 128 ? [number] : [number % 128 + 128, ...varint(Math.floor(number / 128))];
const nested = (field, bytes) => Buffer.concat([Buffer.from([...varint(field * 8 + 2), ...varint(bytes.length)]), bytes]);

// The nested messages and texts of a protobuf message that have this field number.
function fields(bytes, wanted) {
  const found = [];
  let at = 0;
  const number = () => {
    let value = 0, scale = 1;
    do { value += bytes[at] % 128 * scale; scale *= 128; } while (bytes[at++] >= 128);
    return value;
  };
  while (at < bytes.length) {
    const tag = number(), value = number();
    if (tag % 8 === 2 && tag >> 3 === wanted) found.push(bytes.subarray(at, at + value));
    if (tag % 8 === 2) at += value;
  }
  return found;
}

// The bundle expects to be a web worker.
const wasm = fs.readFileSync(path.join(directory, "trace_processor.wasm"));
Object.assign(globalThis, {
  self: globalThis, importScripts() {}, location: {href: ""},
  XMLHttpRequest: class { open() {} send() { this.response = wasm; } },
});
const bundle = fs.readFileSync(path.join(directory, "engine_bundle.js"), "utf8");
vm.runInThisContext(`(process => {${bundle.replace("const wasmBridge =", "const wasmBridge = self.bridge =")}\n})()`);

globalThis.bridge.whenInitialized.then(() => {
  const replies = [], port = {postMessage: bytes => replies.push(bytes)};
  let sequence = 0;
  globalThis.bridge.initialize(port);
  const call = (method, body = Buffer.alloc(0)) => {
    port.onmessage({data: nested(1, Buffer.concat([Buffer.from([8, ...varint(sequence++), 16, method]), body]))});
    return fields(Buffer.concat(replies.splice(0)), 1);
  };
  call(APPEND, nested(101, fs.readFileSync(trace)));
  call(FINALIZE);
  for (const query of queries) {
    const results = call(QUERY, nested(103, nested(1, Buffer.from(query)))).flatMap(reply => fields(reply, 203));
    const errors = results.flatMap(result => fields(result, 2)).join("");
    if (errors) throw new Error(errors);
    console.log(results.flatMap(result => fields(result, 3)).flatMap(batch => fields(batch, 5)).join("").replace(/\0$/, ""));
  }
});
