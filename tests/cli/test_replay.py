import asyncio

import pytest
from click.testing import CliRunner

from perdure import workflow
from perdure.testing import WorkflowEnvironment
from perdure_operator.cli.replay import replay
from tests.sdk.worker import programs
from tests.sdk.worker.record_histories import HISTORIES
from tests.sdk.worker.stage import Stage

SAVED = HISTORIES / "0.1.0" / "steps.json"


@workflow.defn(name="Interpreter")
class Rewritten:
    @workflow.run
    async def run(self, program: list) -> None:
        await workflow.execute_child_workflow("Other")


def invoke(*arguments):
    result = CliRunner().invoke(replay, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.output


def test_it_exits_with_1_only_on_a_mismatch():
    assert invoke(programs.__name__, "--history", SAVED.parent) == (0, "5 replayed, 0 failed.\n")
    code, output = invoke("tests.cli.test_replay", "--history", SAVED)
    assert code == 1
    assert f"FAILED {SAVED}: " in output
    assert "the code issued the child workflow Other" in output


async def test_it_checks_the_open_runs_on_a_server():
    async with await WorkflowEnvironment.start_time_skipping() as env:
        stage = Stage(env)
        async with stage.worker(programs.Interpreter, activities=programs.ACTIVITIES):
            await (await stage.start(programs.Interpreter, [])).result()
            await stage.event(await stage.start(programs.Interpreter, [["sleep", 600]]), "timer_started")
        server = "--address", env.client.connection.url, "--namespace", "default"
        assert await asyncio.to_thread(invoke, programs.__name__, *server) == (0, "1 replayed, 0 failed.\n")
        code, output = await asyncio.to_thread(invoke, "tests.cli.test_replay", *server, "--query", "")
        assert (code, output.splitlines()[-1]) == (1, "2 replayed, 2 failed.")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_reads_what_windows_saves(tmp_path, encoding):
    (tmp_path / "run.JSON").write_text(SAVED.read_text(), encoding, newline="\r\n")
    assert invoke(programs.__name__, "--history", tmp_path) == (0, "1 replayed, 0 failed.\n")


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"events": []}', '{"events": [1]}', '{"events": [{"eventId": "x"}]}']
)
def test_a_file_that_is_no_history_is_named(tmp_path, text):
    (file := tmp_path / "run.json").write_text(text)
    code, output = invoke(programs.__name__, "--history", file)
    assert code == 2
    assert f"{file} is not a workflow history" in output


def test_a_gap_is_not_blamed_on_the_code(tmp_path):
    lines = SAVED.read_text().splitlines()
    (file := tmp_path / "run.json").write_text("".join(lines[:5] + lines[6:]))
    code, output = invoke(programs.__name__, "--history", file)
    assert code == 2
    assert "event 6 where event 5 should be" in output


def test_a_module_that_raises_is_no_mismatch(tmp_path, monkeypatch):
    (tmp_path / "broken_shop.py").write_text("raise KeyError('SHOP_URL')")
    monkeypatch.syspath_prepend(tmp_path)
    code, output = invoke("broken_shop", "--history", SAVED)
    assert code == 2
    assert "SHOP_URL" in output


def test_an_empty_folder_does_not_pass(tmp_path):
    assert invoke(programs.__name__, "--history", tmp_path)[0] == 2
