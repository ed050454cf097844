// docs/examples/handlers.ts
import express from 'express';
import { Code, contextOf, RpcError, type NamedService } from 'mcp-berth';

export function addRoutes(service: NamedService): void {
  service.handle('/ping', (req, res) => res.end(`pong ${contextOf(req).requestId}`));

  const orders = express.Router();
  orders.get('/:id', (req, res) => {
    if (!/^\d+$/.test(req.params.id)) throw new RpcError(Code.Validation, 'An order number has only digits.');
    res.json({ id: req.params.id });
  });
  service.use('/orders', orders);
}
