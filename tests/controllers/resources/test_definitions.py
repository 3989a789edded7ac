from datetime import timedelta
from pathlib import Path

import pytest

from perdure_operator.controllers.resources.definitions import RESOURCES, definition, generated_files
from perdure_operator.controllers.resources.workflow_deployment import Scaling

ROOT = Path(__file__).parents[3]


def fields(schema, path=""):
    for name, child in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}.{name}", child
        yield from fields(child, f"{path}.{name}")


def test_the_committed_definitions_match_the_models():
    stale = [str(path) for path, text in generated_files().items() if (ROOT / path).read_text() != text]
    assert not stale, "Run `make crds`."


@pytest.mark.parametrize("resource", RESOURCES)
def test_every_field_is_explained(resource):
    schema = definition(resource)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert [path for path, field in fields(schema) if not field.get("description")] == []


@pytest.mark.parametrize(("text", "seconds"), [("0s", 0), ("500ms", 0.5), ("1h30m", 5400), ("7d", 604_800)])
def test_durations(text, seconds):
    assert Scaling(scaleDownDelay=text).scale_down_delay == timedelta(seconds=seconds)
