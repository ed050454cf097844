import type { Way } from '../support/clients.ts';
import { until } from '../support/until.ts';
import type { Group } from './group.ts';
import { resultOf } from './wire.ts';

/** An official client that hears of these notes and of the tool list. Resolves once notifications reach it. */
export async function subscriber(group: Group, way: Way, tags: string[]) {
  const heard: string[] = [];
  let ready = false;
  const client = await group.connect(way, {
    prepare(self) {
      self.fallbackNotificationHandler = async ({ method, params }) => {
        if (params?.uri === 'note://ready') ready = true;
        else if (method === 'notifications/resources/updated') heard.push(params.uri);
        else if (method === 'notifications/tools/list_changed') heard.push('tools');
      };
    },
  });
  const uris = ['ready', ...tags].map((tag) => `note://${tag}`);
  if (way === '2026') await client.listen({ toolsListChanged: true, resourceSubscriptions: uris });
  else for (const uri of uris) await client.subscribeResource({ uri });
  // The 2025 client opens its GET stream in the background.
  await until(async () => (await resultOf(group.url, 'touch', { tag: 'ready' })) && ready);
  return { client, heard };
}

/** The two generations of the client take their options in different places. */
export function callTool(client: any, name: string, args: object = {}, options: object = {}) {
  const params = { name, arguments: args };
  return 'listen' in client ? client.callTool(params, options) : client.callTool(params, undefined, options);
}
