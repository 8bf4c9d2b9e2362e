"""Pydantic models whose errors are ours: one line, with the cause and the mend."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Strict, ValidationError
from typing_extensions import Self

from sb3_pool_explore.errors import InputError, unknown
from sb3_pool_explore.settings.values import with_numbers

_Integer = Annotated[int, Strict(), BeforeValidator(lambda value: with_numbers(value, "steps"))]
Whole = Annotated[_Integer, Field(ge=0, description="a whole number from 0 up")]
Count = Annotated[_Integer, Field(ge=1, description="a whole number from 1 up, such as 20000 or 2e4")]


class Checked(BaseModel):
    """A field's description says what its value must be."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def checked(cls, values: Mapping[str, object]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as failure:
            error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
            raise cause
        name = str(error["loc"][0]) if error["loc"] else "The file"
        if error["type"] in ("extra_forbidden", "invalid_key"):
            raise unknown("key", name, cls.model_fields)
        wanted = name in cls.model_fields and cls.model_fields[name].description
        if not wanted:
            raise InputError(f"{name}: {error['msg']}.")
        found = "but it is missing" if error["type"] == "missing" else f"not {error['input']!r}"
        raise InputError(f"{name} must be {wanted}, {found}.")
