"""The OpenAPI document stays backward compatible with the released one, and documents its routes and models."""

import json
from pathlib import Path

import pytest

from headway import catalog, schemas
from headway.api.app import create_app
from support.in_process import InProcessService

RELEASED_OUTLINE_PATH = Path(__file__).parents[1] / "formats/0001/openapi_outline.json"


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    return create_app(InProcessService(home, home).service).openapi()


def build_operation_outline(operation):
    parameters = {f"{parameter['in']} {parameter['name']}": parameter for parameter in operation.get("parameters", [])}
    return {
        "operation_id": operation["operationId"],
        "parameters": sorted(parameters),
        "required": sorted(name for name, parameter in parameters.items() if parameter["required"]),
        "request_media_types": sorted(operation.get("requestBody", {}).get("content", [])),
        "responses": sorted(
            f"{status_code} {media_type}".rstrip()
            for status_code, response in operation["responses"].items()
            for media_type in response.get("content", [""])
        ),
    }


def build_outline(document):
    """Reduce an OpenAPI document to the names on which generated clients depend, by operation and by schema."""
    operations = {
        f"{method.upper()} {path}": build_operation_outline(operation)
        for path, path_item in document["paths"].items()
        for method, operation in path_item.items()
    }
    return operations | {
        name: {keyword: sorted(schema.get(keyword, [])) for keyword in ("properties", "required", "enum")}
        for name, schema in document["components"]["schemas"].items()
    }


def test_document_contains_released_outline(document):
    outline = build_outline(document)
    for name, released_entry in json.loads(RELEASED_OUTLINE_PATH.read_text()).items():
        assert name in outline
        for key, expected in released_entry.items():
            if key == "operation_id":
                assert outline[name][key] == expected
            else:
                assert set(outline[name][key]) >= set(expected), f"{name}: {key}"


def test_operations_have_no_new_required_parameters(document):
    outline = build_outline(document)
    for name, released_entry in json.loads(RELEASED_OUTLINE_PATH.read_text()).items():
        if "operation_id" in released_entry or name in ("Spec", "Extension"):
            assert outline[name]["required"] == released_entry["required"], name


def test_operations_and_parameters_have_descriptions(document):
    for path, path_item in document["paths"].items():
        for operation in path_item.values():
            assert operation.get("description"), path
            assert all(parameter.get("description") for parameter in operation.get("parameters", [])), path


@pytest.mark.parametrize("module", [schemas, catalog], ids=["schemas", "catalog"])
def test_response_model_fields_have_descriptions(module):
    models = [value for value in vars(module).values() if getattr(value, "__module__", None) == module.__name__]
    fields = [item for model in models for item in getattr(model, "model_fields", {}).items()]
    assert fields
    assert [name for name, field in fields if not field.description] == []
