import { expect, test } from '@jest/globals';
import { mount } from '../../docs/examples/mounted.ts';
import { Refunds } from '../../docs/examples/refunds.ts';
import { start } from '../support/server.ts';
import { CAN_ANSWER, MODERN, peer, post } from './wire.ts';

test("the manual's refund takes its reason unasked, asks to confirm, and pays once", async () => {
  const client = await peer((await start({ classes: [Refunds] })).mcp, MODERN, CAN_ANSWER);
  const inputResponses = {
    why: { action: 'accept', content: { reason: 'late' } },
    sure: { action: 'accept' },
  };
  const refund = (requestState?) => client.call('refund', { order: 'A1' }, { inputResponses, requestState });
  const { inputRequests, requestState } = (await refund()).result;
  expect(inputRequests.sure.params.message).toBe('Refund A1 as late?');
  for (const reply of [await refund(requestState), await refund(requestState)])
    expect(reply.said).toBe('Refunded A1. The receipt is number 1.');
});

test("the manual's express app leaves MCP its own body limit and errors", async () => {
  const url = `${(await start({ classes: [Refunds], register: mount })).url}/api/ai`;
  expect((await post(url, '{')).error.code).toBe(-32700);
  const reply = await (await peer(url, MODERN, CAN_ANSWER)).call('refund', { order: 'x'.repeat(200_000) });
  expect(reply.result.resultType).toBe('input_required');
});
