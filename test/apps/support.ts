import { join } from 'node:path';
import { defineSource } from 'mcp-berth';
import { project } from '../support/berth.ts';
import { connect, type Way } from '../support/clients.ts';
import { start, type Setup } from '../support/server.ts';

export const VIEW_TYPE = 'text/html;profile=mcp-app';
export const APPS = { 'io.modelcontextprotocol/ui': { mimeTypes: [VIEW_TYPE] } };
export const PAGE = '<!doctype html><title>看板</title><p>Café</p>';

/** A host with Apps, as the caller with this token. */
export const host = (way: Way, url: string, token?: string) =>
  connect(way, url, {
    capabilities: { extensions: APPS },
    headers: token && { authorization: `Bearer ${token}` },
  });

/** The path of a new file. */
export const fileWith = (content: string | Buffer = PAGE, name = 'board.html') =>
  join(project({ [name]: content }), name);

/** Serves tools with these options, by name. Each returns its name. */
export function serve(tools: Record<string, object>, setup: Setup = {}) {
  const definitions = Object.entries(tools).map(([name, options]) => ({
    kind: 'tool',
    name,
    run: () => name,
    ...options,
  }));
  const source = defineSource('tools', () => ({ load: () => definitions as any }));
  return start({ ...setup, register: (service) => service.register(source) });
}

export const namesOf = async (client) => (await client.listTools()).tools.map(({ name }) => name);
export const uiOf = async (client, tool: string) =>
  (await client.listTools()).tools.find(({ name }) => name === tool)._meta.ui;
export const urisOf = async (client) => (await client.listResources()).resources.map(({ uri }) => uri);
export const textAt = async (client, uri: string) => (await client.readResource({ uri })).contents[0].text;
export const otherVersion = (uri: string) => uri.replace(/\w{12}\.html$/, '0123456789ab.html');
