"""Plans specs against plug-in definitions that are built directly, without a probe."""

import json
from pathlib import Path

from headway.planning import build_dataset_resolver
from headway_spaces.planning.extension import apply_extension, parse_extension
from headway_spaces.planning.plan import build_plan
from headway_spaces.planning.planner import resolve_spec
from headway_spaces.spec.model import parse_spec
from headway_spaces.spec.registry import BUILT_IN_REGISTRY

_resolve_dataset = build_dataset_resolver(Path("/nonexistent"))


def plan_document(document, registry=BUILT_IN_REGISTRY):
    """Plan `document`, and assert that the stored form of the spec parses to an equal spec."""
    return _plan_spec(parse_spec(document, registry), registry)


def extend_plan(plan, document, registry=BUILT_IN_REGISTRY):
    return _plan_spec(apply_extension(plan.spec, parse_extension(document, registry)), registry)


def _plan_spec(spec, registry):
    plan = build_plan(resolve_spec(spec, _resolve_dataset))
    assert parse_spec(json.loads(json.dumps(plan.spec.to_document())), registry) == plan.spec
    return plan


def list_values(plan, *keys):
    """Return the values of `keys` for each cell, with None for an absent key."""
    return [tuple(cell.values.get(key) for key in keys) for cell in plan.cells]
