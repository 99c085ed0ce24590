"""The initializers that a spec can select. `core.initialization` applies them."""

from headway_workers.options import ComponentDefinition, Option

_FAN_IN_OPTION = Option("fan_in", int, 15, "nonzero incoming weights per unit", ge=1)

INITIALIZERS = {
    definition.name: definition
    for definition in (
        ComponentDefinition(name="sparse", summary="fan_in N(0, 1) weights per unit", options=(_FAN_IN_OPTION,)),
        ComponentDefinition(
            name="echo-state",
            summary="sparse recurrent weights with a fixed spectral radius",
            options=(
                _FAN_IN_OPTION,
                Option("spectral_radius", float, 1.1, "spectral radius of the hidden-to-hidden weights", gt=0),
                Option("input_scale", float, 0.1, "standard deviation of the input weights", ge=0),
            ),
        ),
        ComponentDefinition(name="glorot", summary="uniform weights of variance 2 / (fan in + fan out)"),
        ComponentDefinition(name="torch", summary="the module's default initialization"),
        ComponentDefinition(name="zeros", summary="all parameters set to 0"),
    )
}
