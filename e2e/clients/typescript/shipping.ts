// The order example's shipping service, on the official TypeScript SDK. Nothing here knows of Perdure.

import { activityInfo, ApplicationFailure, heartbeat } from "@temporalio/activity";
import { NativeConnection, Worker } from "@temporalio/worker";

interface Order {
  productId: number;
  price: string;
  quantity: number;
}

async function shipGoods(order: Order): Promise<string> {
  const { attempt, heartbeatDetails, workflowExecution } = activityInfo();
  if (order.quantity > 100) {
    throw ApplicationFailure.nonRetryable("A parcel holds at most 100 items.", "TooLarge", order);
  }
  if (attempt === 1) {
    heartbeat({ label: `${order.quantity} at ${order.price}` });
    throw new Error("The carrier did not answer.");
  }
  return `${workflowExecution?.workflowId}: ${heartbeatDetails.label}, attempt ${attempt}`;
}

const connection = await NativeConnection.connect({ address: process.argv[2] });
const worker = await Worker.create({ connection, taskQueue: "shipping", activities: { ship_goods: shipGoods } });
await worker.run();
await connection.close();
