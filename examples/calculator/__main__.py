"""Prints the average of the numbers on the command line."""

import argparse
import asyncio
from uuid import uuid4

from perdure.client import Client

from .workflows import Average


async def main(numbers: list[float]) -> None:
    client = await Client.connect()
    print(await client.execute_workflow(Average.run, numbers, id=f"average-{uuid4()}", task_queue="calculator"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m calculator", description=__doc__)
    parser.add_argument("numbers", type=float, nargs="*")
    asyncio.run(main(parser.parse_args().numbers))
