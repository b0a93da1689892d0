"""The base of every group of options in a spec, and the field types that they share."""

from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetCoreSchemaHandler, model_validator
from pydantic_core import core_schema

Item = TypeVar("Item")


class Options(BaseModel):
    """Unknown keys are errors. The text under a field is its documentation."""

    # Validators are built on first use, so that `check` pays only for the ops that a spec has.
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


class Abbreviated(Options):
    """Options that may be written as the value of their main key alone."""

    main_key: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _spelled_out(cls, given: Any) -> Any:
        return given if isinstance(given, dict | Options) else {cls.main_key: given}


class Ref(str):
    """The name of an input or a layer. A layer's `Ref` fields are its edges in the graph."""

    __slots__ = ()

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema(coerce_numbers_to_str=True))


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    return value


OneOrMore = Annotated[list[Item], Field(min_length=1), BeforeValidator(listed)]
Refs = OneOrMore[Ref]
Size = Annotated[int, Field(gt=0, lt=2**40), BeforeValidator(_not_a_flag)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
