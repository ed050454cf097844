import { h } from './dom.js';

const TOKEN = /("(?:[^"\\]|\\.)*"?)(\s*:)?|\{\s*}|\[\s*]|[{}[\],]|[^\s"{}[\],]+/gs;
const MAX_INDENT = 24;

/** Indents and colours JSON without parsing it, so that a cut text still reads well and big numbers stay exact. */
export function jsonBlock(text) {
  return h('pre', null, /^\s*(\{|\[\s*[-\d"{[\]])/.test(text) ? pieces(text) : text);
}

function pieces(text) {
  let depth = 0;
  const newLine = () => `\n${'  '.repeat(Math.max(0, Math.min(depth, MAX_INDENT)))}`;
  return [...text.matchAll(TOKEN)].map(([token, string, colon]) => {
    if (colon) return [h('span', { class: 'json-key' }, string), ': '];
    if (string)
      return h('span', { class: string === '"[redacted]"' ? 'json-hidden' : 'json-string' }, string);
    if (token === '{' || token === '[') depth++;
    if (token === '}' || token === ']') {
      depth--;
      return newLine() + token;
    }
    return token === '{' || token === '[' || token === ',' ? token + newLine() : token;
  });
}
