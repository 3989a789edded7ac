import asyncio
import re
import stat
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from temporalio.service import RPCError

from perdure.client import Client
from perdure_operator.cli.dev import dev

PORTS = ["--grpc-port=0", "--http-port=0"]


@pytest.mark.parametrize(("host", "token"), [("0.0.0.0", None), ("", None), ("::", " "), ("0.0.0.0", "short")])
def test_it_does_not_listen_beyond_loopback_without_a_token(tmp_path, host, token):
    store = tmp_path / "perdure.db"
    arguments = [f"--store=sqlite:///{store}", f"--host={host}", *PORTS]
    result = CliRunner().invoke(dev, arguments, env={"PERDURE_API_KEY": token})
    assert (result.exit_code, "export PERDURE_API_KEY=" in result.output, store.exists()) == (1, True, False)


async def test_a_token_closes_it_and_its_files_are_private(tmp_path, monkeypatch):
    monkeypatch.setenv("PERDURE_API_KEY", "open sesame")
    command = [Path(sys.executable).with_name("perdure"), "dev", *PORTS]
    server = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, stdout=asyncio.subprocess.PIPE)
    try:
        url = re.search(r"http://\S+", (await server.stdout.readuntil(b"Temporal")).decode())[0]
        client = await Client.connect(url)
        await client.start_workflow("Flow", id="w", task_queue="q")
        await client.close()
        with pytest.raises(RPCError, match="refused this client"):
            await Client.connect(url, api_key="open barley")
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
    finally:
        server.terminate()
        await server.wait()
