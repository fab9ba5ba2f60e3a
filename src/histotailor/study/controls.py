"""Each pretrained method's control: the same network and protocol, without that pretraining."""

from histotailor.models.settings import EncoderSettings
from histotailor.problems import Problems, some_of
from histotailor.study.config import Params
from histotailor.study.methods import method_settings, methods_on_he


def control_of(params: Params, method: str, protocol: str) -> str | None:
    """The method that lacks only this one's last step: its task, or else its whitening, or else its weights.

    It must be fitted to the labels in the same way, or the gap would not be what pretraining gained.
    """
    tested = method_settings(params, method)
    for name in params.methods:
        other = method_settings(params, name)
        if other.has_task or protocol not in other.protocols or other.finetune != tested.finetune:
            continue
        if tested.has_task:
            is_control = _frozen_part(other.encoder) == _frozen_part(tested.encoder)
            is_control &= other.encoder.is_whitened == tested.encoder.is_whitened
        elif tested.encoder.is_whitened:
            is_control = _frozen_part(other.encoder) == _frozen_part(tested.encoder)
            is_control &= protocol == "linear" and not other.encoder.is_whitened
        else:
            is_control = _architecture(other.encoder) == _architecture(tested.encoder)
            is_control &= other.encoder.starts_random and not tested.encoder.starts_random
        if is_control:
            return name
    return None


def note_unlike_controls(params: Params, problems: Problems) -> None:
    """A pretext task's gain is its score less that of the same network with no pretraining."""
    from_random = {
        name: _architecture(encoder)
        for name in methods_on_he(params)
        if (encoder := params.encoder_of(name)).starts_random
    }
    controls = [name for name in from_random if not params.methods[name].task]
    for name, network in from_random.items() if controls else ():
        if network not in map(from_random.get, controls):
            cause = (
                f"has another network than {some_of(controls)}, so their gap is not what pretraining gained"
            )
            problems.note(
                f"methods.{name}", cause, "Remove the `encoder` of each, and they share the study's."
            )


def _frozen_part(encoder: EncoderSettings) -> object:
    return encoder.model_dump(exclude={"whiten", "licence", "mixed_precision"})


def _architecture(encoder: EncoderSettings) -> object:
    """Without the tag that names timm's weights, or the argument that only starts random ones."""
    arguments = {key: value for key, value in encoder.arguments.items() if key != "zero_init_last"}
    return encoder.library, encoder.name.partition(".")[0], arguments, encoder.stain
