"""The base of each part's parameters, and how their errors reach the user."""

from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from histotailor.problems import InputError, Problem


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                near = get_close_matches(str(key), cls.model_fields, n=1)
                hint = f"Did you mean '{near[0]}'?" if near else f"Known: {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown parameter '{key}'. {hint}")
        return values

    @classmethod
    def parse(cls, values: object, file: str, *keys: str) -> Self:
        """Validates `values`, which were found in `file` under `keys`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = []
            for item in error.errors():
                key = ".".join(map(str, (*keys, *item["loc"])))
                cause = item["msg"].removeprefix("Value error, ")
                if not isinstance(item["input"], dict):
                    cause += f" (found {item['input']!r})"
                problems.append(Problem(f"{file}: {key}" if key else file, cause))
            raise InputError(*problems) from None
