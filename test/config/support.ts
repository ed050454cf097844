import { readConfig } from '../../framework/config/read-config.ts';

export const read = (text, env = {}) => readConfig({ text, env });

/** A file with one service, whose other keys start on line 5. */
export const serviceFile = (keys) =>
  `server:\n  service:\n    - name: a\n      ip: 127.0.0.1\n${keys.replaceAll(/^/gm, '      ')}\n`;

export function readService(keys, env = {}) {
  const file = read(serviceFile(keys), env);
  return { ...file, service: file.config.server.service[0] };
}

/** Each problem as `severity line key`. */
export const places = ({ problems }) =>
  problems.map(({ severity, line, key = '' }) =>
    `${severity} ${line} ${key.replace('server.service[0].', '')}`.trim(),
  );

export function thrown(action) {
  try {
    action();
  } catch (error) {
    if (error.name === 'StartupError') return error;
    throw error;
  }
  throw new Error('nothing was thrown');
}

/** Each row is the keys of a service, the key to look at, and its value. */
export const VALUE_FORMS = [
  ['port: "80"', 'port', 80],
  ['port: 0x50', 'port', 80],
  ['port: 0o120', 'port', 80],
  ['port: 8_080', 'port', 8080],
  ['port: 1e3', 'port', 1000],
  ['port: ~', 'port', 0],
  ['port: ""', 'port', 0],
  ['port: ${UNSET:-81}', 'port', 81],
  ['timeout: -1', 'timeout', -1],
  ['timeout: 31536000000', 'timeout', 31_536_000_000],
  ['timeout: 1s', 'timeout', 1000],
  ['timeout: 1.5S', 'timeout', 1500],
  ['timeout: 1h30m5ms', 'timeout', 5_400_005],
  ['timeout: 0.1ms', 'timeout', 1],
  ['timeout: -2 s', 'timeout', -2000],
  ['max_body_size: 8M', 'max_body_size', 8_388_608],
  ['max_body_size: 1.5 KiB', 'max_body_size', 1536],
  ['max_body_size: 32kb', 'max_body_size', 32_768],
  ['strict_arguments: Yes', 'strict_arguments', true],
  ['strict_arguments: on', 'strict_arguments', true],
  ['strict_arguments: "true"', 'strict_arguments', true],
  ['strict_arguments: OFF', 'strict_arguments', false],
  ['mcp: { version: 1.10 }', 'mcp.version', '1.10'],
  ['mcp: { version: 007 }', 'mcp.version', '007'],
  ['mcp: { version: True }', 'mcp.version', 'True'],
  ['mcp: { version: !!str null }', 'mcp.version', 'null'],
  ['mcp: { revisions: [2025-06-18] }', 'mcp.revisions', ['2025-06-18']],
  ['mcp:', 'mcp.path', '/mcp'],
  ['filter: [a, ~, "", b]', 'filter', ['a', 'b']],
  ['protocol: ""', 'protocol', 'trpc'],
  ['access_log: { level: WARNING }', 'access_log.level', 'warn'],
];
