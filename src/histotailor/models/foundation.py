"""Pathology foundation models by name, each as its publisher loads it.

None of their real weights has been run here. The tests load a small random network of each architecture.
"""

from typing import Any

from histotailor.models.settings import IMAGENET

BIOPTIMUS = {"mean": (0.707223, 0.578729, 0.703617), "std": (0.211883, 0.230117, 0.177517)}
LUNIT = {"mean": (0.7032, 0.5361, 0.6610), "std": (0.2172, 0.2608, 0.2072)}
HALVES = {"mean": (0.5,) * 3, "std": (0.5,) * 3}
# Without SiLU such a network still loads, and gives other features.
SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "SiLU"}
UNI = {"init_values": 1e-5, "dynamic_img_size": True}
UNI2_SHAPE = {"img_size": 224, "patch_size": 14, "depth": 24, "num_heads": 24, "embed_dim": 1536}
UNI2 = UNI | SWIGLU | UNI2_SHAPE | {"mlp_ratio": 5.33334, "no_embed_class": True, "reg_tokens": 8}
H_OPTIMUS = {"init_values": 1e-5, "img_size": 224}
APACHE, NO_DERIVATIVES = "Apache 2.0", "CC BY-NC-ND 4.0"
OWKIN = "Owkin's non-commercial licence"


def _encoder(name: str, licence: str, **changes: Any) -> dict[str, Any]:
    usual = {"size_px": 224, "mpp": 0.5, "pooling": "class", "mixed_precision": True} | IMAGENET
    library = "timm" if name.startswith("hf-hub:") else "transformers"
    return {"name": name, "library": library, "pretrained": True, "licence": licence} | usual | changes


# The values of EncoderSettings.
FOUNDATION_MODELS = {
    "uni": _encoder("hf-hub:MahmoodLab/UNI", NO_DERIVATIVES, arguments=UNI),
    "uni2-h": _encoder("hf-hub:MahmoodLab/UNI2-h", NO_DERIVATIVES, arguments=UNI2),
    "virchow": _encoder("hf-hub:paige-ai/Virchow", APACHE, arguments=SWIGLU, pooling="class+mean"),
    "virchow2": _encoder("hf-hub:paige-ai/Virchow2", NO_DERIVATIVES, arguments=SWIGLU, pooling="class+mean"),
    "h-optimus-0": _encoder("hf-hub:bioptimus/H-optimus-0", APACHE, arguments=H_OPTIMUS, **BIOPTIMUS),
    "h-optimus-1": _encoder("hf-hub:bioptimus/H-optimus-1", NO_DERIVATIVES, arguments=H_OPTIMUS, **BIOPTIMUS),
    "h0-mini": _encoder(
        "hf-hub:bioptimus/H0-mini", NO_DERIVATIVES, arguments=SWIGLU | {"img_size": 224}, **BIOPTIMUS
    ),
    # Its publisher crops 224 px from a tile of 256, which keeps the pixel size.
    "prov-gigapath": _encoder(
        "hf-hub:prov-gigapath/prov-gigapath", f"{APACHE}, with its publisher's conditions"
    ),
    "lunit": _encoder(
        "hf-hub:1aurent/vit_small_patch8_224.lunit_dino", "non-commercial: see its publisher's page", **LUNIT
    ),
    "phikon": _encoder("owkin/phikon", OWKIN),
    "phikon-v2": _encoder("owkin/phikon-v2", OWKIN),
    "midnight": _encoder("kaiko-ai/midnight", "MIT", pooling="class+mean", **HALVES),
}
