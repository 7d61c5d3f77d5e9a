"""One file per encoder. Each holds its own normalisation, so that its weights carry it."""

from routecert.networks.encoders.base import Encoder, ReferenceShape
from routecert.networks.encoders.beat import BeatEncoder
from routecert.networks.encoders.blend import BlendEncoder
from routecert.networks.encoders.ecg import EcgEncoder
from routecert.networks.encoders.image import ImageEncoder
from routecert.networks.encoders.series import SeriesEncoder
from routecert.networks.encoders.vector import VectorEncoder

ENCODERS: dict[str, type[Encoder]] = {
    kind.name: kind
    for kind in (VectorEncoder, SeriesEncoder, BeatEncoder, EcgEncoder, BlendEncoder, ImageEncoder)
}


def default_encoder(kind: str, shape: ReferenceShape) -> str:
    """The name of the encoder for a kind of source."""
    return shape.ecg_encoder if kind == "ecg" else kind
