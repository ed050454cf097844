import { serveStdio } from '@modelcontextprotocol/server/stdio';
import { makeServer } from './sdk-server.mjs';

serveStdio(makeServer);
