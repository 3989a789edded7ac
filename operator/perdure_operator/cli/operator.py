"""`perdure operator`: what the chart's pod runs."""

from functools import partial

import click

from perdure_operator.cli.serving import limits_option, run
from perdure_operator.engine.limits import Limits
from perdure_operator.stores.contract import StoreError


@click.command()
@click.option("--namespace", required=True, help="The Kubernetes namespace that holds the operator's Lease.")
@click.option("--service-host", required=True, help="The name under which pods reach the operator.")
@click.option(
    "--store",
    envvar="PERDURE_STORE",
    show_envvar=True,
    required=True,
    metavar="URL",
    help="configmaps://NAMESPACE or postgresql://USER@HOST/DATABASE.",
)
@limits_option
def operator(namespace: str, service_host: str, store: str, limits: Limits) -> None:
    """Serve a Kubernetes cluster. The Helm chart runs this."""
    try:
        from perdure_operator.api.server import CannotListen
        from perdure_operator.controllers.kube.client import KubeError
        from perdure_operator.controllers.kube.lease import LeaseLost
        from perdure_operator.controllers.replica import Settings, operate
    except ModuleNotFoundError as error:
        raise click.ClickException(f"The operator needs `pip install 'perdure[operator]'`: {error}.") from error

    try:
        run(partial(operate, Settings(namespace, service_host, store, limits)))
    except (CannotListen, KubeError, LeaseLost, StoreError) as error:
        raise click.ClickException(str(error)) from error
