"""Places an order, kills the server and the workflow's worker halfway through it, and shows it finishing anyway."""

import asyncio
import logging
import os
import socket
import sys
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from pathlib import Path

from perdure.client import Client, WorkflowHistory

EXAMPLES = Path(__file__).resolve().parent.parent
PERDURE = Path(sys.executable).with_name("perdure")
MODULES = {"orders": "workflows", "payments": "payments", "inventory": "inventory", "shipping": "shipping"}
SYSTEMS = ("bank", "warehouse", "carrier")
ORDER = {"productId": 30979484, "price": "28.99", "quantity": 2}
PATIENCE_SECONDS = 90


class Shop:
    """A server and a worker for each queue, each a process of its own."""

    def __init__(self, folder: str) -> None:
        http_port, grpc_port = free_ports()
        self.address = f"http://127.0.0.1:{http_port}"
        store = f"sqlite:///{folder}/demo.db"
        self.commands = {
            "server": ["dev", f"--store={store}", f"--http-port={http_port}", f"--grpc-port={grpc_port}"],
            **{queue: ["worker", f"orders.{module}", f"--task-queue={queue}"] for queue, module in MODULES.items()},
        }
        self.processes: dict[str, Process] = {}
        self.readers: list[asyncio.Task[None]] = []
        self.log: list[str] = []
        self.asked: list[str] = []  # The outside systems, each time that an activity calls one.
        self.warehouse_is_busy = asyncio.Event()

    async def start(self, *names: str) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PERDURE_")}
        environment |= {"PERDURE_ADDRESS": self.address, "ORDERS_LATENCY_SECONDS": "1"}
        for name in names:
            self.processes[name] = process = await asyncio.create_subprocess_exec(
                PERDURE, *self.commands[name], cwd=EXAMPLES, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
            )
            self.readers.append(asyncio.create_task(self.read(name, process)))

    async def kill(self, *names: str) -> None:
        for process in [self.processes.pop(name) for name in names]:
            if process.returncode is None:
                process.kill()
            await process.wait()

    async def read(self, name: str, process: Process) -> None:
        assert process.stdout
        async for data in process.stdout:
            line = data.decode(errors="replace").rstrip()
            self.log.append(f"{name}: {line}")
            if (system := line.partition(":")[0]) in SYSTEMS:
                print(f"     {line}")
                self.asked.append(system)
                if system == "warehouse":
                    self.warehouse_is_busy.set()


async def survive_a_crash(shop: Shop) -> None:
    print("1. Starting a server on SQLite, and a worker for each of the order's four queues.")
    await shop.start("server")
    client = await Client.connect(shop.address, namespace="default", api_key="", lazy=True)
    await client.service_client.check_health()
    await shop.start(*MODULES)

    print("2. Placing order 1042.")
    order = await client.start_workflow("OrderFulfillment", ORDER, id="order-1042", task_queue="orders")
    await shop.warehouse_is_busy.wait()

    print("3. The customer has paid. Killing the server and the workflow's worker with SIGKILL.")
    await shop.kill("server", "orders")

    print("4. Starting both again.")
    await shop.start("server", "orders")
    receipt = await order.result()

    print(f"5. The order is complete: {receipt}")
    print(f"   Its history records: {', '.join(steps(await order.fetch_history()))}")
    if tuple(shop.asked) != SYSTEMS:
        sys.exit(f"A step was repeated or left out: {shop.asked}")
    print("   No step ran twice.")


def steps(history: WorkflowHistory) -> list[str]:
    names = (event.activity_task_scheduled_event_attributes.activity_type.name for event in history.events)
    return list(filter(None, names))


def free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        shop = Shop(folder)
        try:
            await asyncio.wait_for(survive_a_crash(shop), PATIENCE_SECONDS)
        except Exception:
            print(*shop.log, sep="\n", file=sys.stderr)
            raise
        finally:
            await shop.kill(*shop.processes)
            await asyncio.gather(*shop.readers)


if __name__ == "__main__":
    logging.getLogger("perdure").setLevel(logging.ERROR)  # The client would warn that the server is away.
    asyncio.run(main())
