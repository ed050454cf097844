// Each project but `core` is a folder of test/ that starts other programs, or is too slow for `npm test`.
const external = [
  'commands',
  'telemetry',
  'reload',
  'fleet',
  'rest',
  'openapi',
  'upstreams',
  'gateway',
  'tasks',
  'apps',
  'grpc',
  'naming',
  'conformance',
  'interop',
  'proxy',
  'prometheus',
  'kubernetes',
  'opentelemetry',
  'browser',
  'cluster',
  'stress',
  'soak',
  'install',
  'projects',
  'desk',
  'upgrade',
];

const shared = {
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': '<rootDir>/dist/testing/jest-transform.js' },
  // A server in a test runs the build that the command runs.
  moduleNameMapper: {
    '^mcp-berth$': '<rootDir>/dist/index.js',
    '^mcp-berth/testing$': '<rootDir>/dist/testing/index.js',
  },
};

export default {
  testTimeout: 30_000,
  maxWorkers: 2,
  coverageProvider: 'v8',
  projects: [
    {
      ...shared,
      displayName: 'core',
      testMatch: ['<rootDir>/test/**/*.test.ts', '<rootDir>/docs/examples/**/*.test.ts'],
      testPathIgnorePatterns: ['/node_modules/', ...external.map((name) => `<rootDir>/test/${name}/`)],
    },
    ...external.map((name) => ({
      ...shared,
      displayName: name,
      testMatch: [`<rootDir>/test/${name}/**/*.test.ts`],
      ...(name === 'upgrade' && { globalSetup: '<rootDir>/test/upgrade/build-releases.mjs' }),
    })),
  ],
};
