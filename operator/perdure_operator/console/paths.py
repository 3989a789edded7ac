"""The URL of each view. Ids go in the query: a browser would rewrite a path that held `..`, however it was quoted."""

from urllib.parse import quote, urlencode

NAMESPACES = "/ns"
SIGN_IN = "/sign-in"
SIGN_OUT = "/sign-out"
STATIC = "/static"


def view(namespace: str, name: str, /, **query: object) -> str:
    given = urlencode({key: value for key, value in query.items() if value})
    return f"{NAMESPACES}/{quote(namespace, safe='')}/{name}{given and '?'}{given}"


def runs(namespace: str) -> str:
    return view(namespace, "runs")


def run(namespace: str, workflow_id: str, run_id: str = "") -> str:
    """With no run id, it shows the workflow's latest run."""
    return view(namespace, "run", id=workflow_id, run=run_id)
