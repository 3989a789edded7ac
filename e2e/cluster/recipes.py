"""The snippets of docs/connecting.md, as they are printed there but for the names of the namespaces."""

import re

import yaml

from e2e.cluster.installation import IMAGE, RELEASE, ROOT
from e2e.cluster.kubectl import run


def snippets(heading, namespace):
    page = (ROOT / "docs/connecting.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    section = section.replace("perdure-system", RELEASE).replace("shop", namespace.name)
    return re.findall(r"^```\w+\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def application(namespace, name, *command):
    """A pod that may call Perdure. Its variables are those for Perdure's SDK."""
    binding, spec, _ = snippets("A pod on Perdure's SDK", namespace)
    if not namespace.get("serviceaccount/storefront"):
        run("sh", "-ec", binding)
    spec = yaml.safe_load(spec) | {"restartPolicy": "Never", "terminationGracePeriodSeconds": 0}
    spec["containers"][0].update(image=IMAGE, command=command)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
