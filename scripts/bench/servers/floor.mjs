// The least that a Node server can do for this call: parse it and answer it. No validation, log or metric.
import { createServer } from 'node:http';

function answer({ id, method, params }) {
  if (method !== 'tools/call')
    return { jsonrpc: '2.0', id, result: { protocolVersion: params?.protocolVersion } };
  const { a, b, note } = params.arguments;
  const result = { sum: a + b, note };
  return {
    jsonrpc: '2.0',
    id,
    result: { content: [{ type: 'text', text: JSON.stringify(result) }], structuredContent: result },
  };
}

createServer((req, res) => {
  const chunks = [];
  req.on('data', (chunk) => chunks.push(chunk));
  req.on('end', () => {
    const body = JSON.stringify(answer(JSON.parse(Buffer.concat(chunks).toString())));
    res
      .writeHead(200, { 'content-type': 'application/json', 'content-length': Buffer.byteLength(body) })
      .end(body);
  });
}).listen(process.env.PORT, '127.0.0.1');
