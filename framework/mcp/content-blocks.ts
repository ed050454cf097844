import type { ContentBlock } from '@modelcontextprotocol/server';
import type { Revision } from './revisions.ts';

/** A block of a type that the client would fail to parse becomes one that it can. */
export function blockFor(block: ContentBlock, revision: Revision): ContentBlock {
  if (block.type === 'audio' && !revision.audio) {
    return {
      type: 'resource',
      resource: { uri: 'audio:inline', mimeType: block.mimeType, blob: block.data },
    };
  }
  if (block.type === 'resource_link' && !revision.resourceLinks) {
    const description = block.description ? `\n${block.description}` : '';
    return { type: 'text', text: `${block.title ?? block.name}: ${block.uri}${description}` };
  }
  return block;
}
