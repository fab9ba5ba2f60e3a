from typing import Any

from pydantic import Field

from histotailor.settings import Settings

COLOUR = "colour"


class EncoderSettings(Settings):
    name: str = "resnet18"  # a timm model, or COLOUR
    pretrained: bool = False
    arguments: dict[str, Any] = Field(default={})
