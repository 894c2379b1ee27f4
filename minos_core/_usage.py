"""What a call used."""

from typing import Annotated, Any

from msgspec import Meta, Struct, structs


class Usage(Struct, frozen=True, gc=False):
    """Tokens and cost in US dollars, each None if it was not reported. `+` adds two up."""

    input_tokens: Annotated[int, Meta(ge=0)] | None = None
    output_tokens: Annotated[int, Meta(ge=0)] | None = None
    cost: Annotated[float, Meta(ge=0)] | None = None

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(_sum_reported, structs.astuple(self), structs.astuple(other)))


def _sum_reported(one: Any, other: Any) -> Any:
    return other if one is None else one + (other or 0)


NO_USAGE = Usage()
