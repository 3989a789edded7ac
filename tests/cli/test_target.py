import pytest
from click import ClickException

from perdure_operator.cli import kubectl_perdure, main
from perdure_operator.cli.target import Direct, OnCluster, chosen_target
from perdure_operator.cli.terminal import Stop

LOCAL, SET = "http://127.0.0.1:8233", "https://perdure.example"
CHOICES = {
    "perdure list": Direct(LOCAL, "default"),
    "perdure list -n shop": OnCluster(None, None, "shop"),
    "perdure -n shop list": OnCluster(None, None, "shop"),
    "perdure --context=prod list -nshop": OnCluster(None, "prod", "shop"),
    "perdure --kubeconfig file list": OnCluster("file", None, None),
    "perdure list -n shop --address there": Direct("there", "shop"),
    "perdure list -n default": Stop,
    "perdure list -n default --context prod": OnCluster(None, "prod", "default"),
    "perdure list --context prod --address there": Stop,
    "perdure list --context=": Stop,
    "kubectl list": OnCluster(None, None, None),
    "kubectl list --address there": Stop,
    "set perdure list": Direct(SET, "team"),
    "set perdure list -n shop": Direct(SET, "shop"),
    "set perdure list --context prod": OnCluster(None, "prod", None),
    "set kubectl list": OnCluster(None, None, None),
}


@pytest.mark.parametrize(("line", "expected"), CHOICES.items(), ids=CHOICES)
def test_the_server_follows_from_what_was_typed_and_set(monkeypatch, line, expected):
    if line.startswith("set "):
        monkeypatch.setenv("PERDURE_ADDRESS", SET)
        monkeypatch.setenv("PERDURE_NAMESPACE", "team")
    program, *arguments = line.removeprefix("set ").split()

    async def only_choose(ctx, use):  # And connect to nothing.
        assert chosen_target(ctx) == expected
        raise SystemExit

    monkeypatch.setattr("perdure_operator.cli.remote._in_session", only_choose)
    with pytest.raises(SystemExit if expected is not Stop else ClickException):
        (main if program == "perdure" else kubectl_perdure).main(arguments, standalone_mode=False)


@pytest.mark.parametrize("command", ["dev", "worker", "migrate"])
async def test_the_plugin_lacks_the_commands_that_take_no_kubeconfig(terminal, command):
    assert "No such command" in await terminal.error(command, "--help", root=kubectl_perdure)
