"""Where an encoder's starting weights come from: the Hugging Face cache, a download or the user's file."""

from contextlib import suppress
from pathlib import Path

import huggingface_hub as hub
import timm
from huggingface_hub.errors import HfHubHTTPError
from torch import Tensor, nn

from nnunet_ext.errors import InputError, first_line
from nnunet_ext.network_architectures.encoders import load_encoder_weights, pretrained_configuration

_FILE = "model.safetensors"
_PROBE_TIMEOUT_SECONDS = 5


def cached(encoder: str) -> Path | None:
    """The encoder's ImageNet weights, if they are in the cache. Never uses the network."""
    repository = pretrained_configuration(encoder).get("hf_hub_id")
    found = hub.try_to_load_from_cache(repository, _FILE) if repository else None
    return Path(found) if isinstance(found, str) else None


def fetch(encoder: str, setting: str = "encoder_weights") -> Path:
    """The encoder's ImageNet weights, downloaded unless they are in the cache."""
    if (path := cached(encoder)) is not None:
        return path
    repository = pretrained_configuration(encoder).get("hf_hub_id")
    if not repository:
        raise _unavailable(encoder, setting, f"timm publishes no weights for {encoder} on huggingface.co")
    try:
        # Without a connection, this request fails at once, while the download would retry for minutes.
        # An HTTP error proves a connection, and the download retries the transient ones, such as 429 and 503.
        with suppress(HfHubHTTPError):
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, _FILE), timeout=_PROBE_TIMEOUT_SECONDS)
        return Path(hub.hf_hub_download(repository, _FILE))
    except Exception as error:  # the types depend on the hub's HTTP library, which changes between its releases
        cause = f"{repository} isn't in the cache and can't be downloaded ({first_line(error)})"
        raise _unavailable(encoder, setting, cause) from error


def load(module: nn.Module, encoder: str, source: str, setting: str = "encoder_weights") -> Path:
    """Fill `module`, the timm model `encoder`, from `source` (`imagenet` or a file), and return the file read.

    An error names `setting` as the way to choose another source.
    """
    path = fetch(encoder, setting) if source == "imagenet" else Path(source).expanduser()
    try:
        load_encoder_weights(module, encoder, read_tensors(path))
    except InputError as error:
        again = ". Delete the file to download it again" if source == "imagenet" else ""
        raise _unavailable(encoder, setting, f"{path}: {str(error).rstrip('.')}{again}") from error
    return path


def read_tensors(path: Path) -> dict[str, Tensor]:
    """A state dict from someone else's file, running no code from it."""
    if not path.is_file():
        raise InputError("no such file")
    try:
        weights = timm.models.load_state_dict(str(path), weights_only=True)
    except Exception as error:  # a damaged file fails anywhere in pickle, zip or safetensors
        raise InputError("it is damaged, or isn't a .safetensors or .pth file that holds only tensors") from error
    if not all(isinstance(value, Tensor) for value in weights.values()):
        raise InputError("it holds more than tensors (for an nnU-Net checkpoint, use -pretrained_weights)")
    return weights


def _unavailable(encoder: str, setting: str, cause: str) -> InputError:
    return InputError(
        f"No starting weights for the encoder {encoder}: {cause}.\n"
        "Do one of these:\n"
        f"  1. On a machine with a network and the same cache (HF_HOME): nnunet-ext download {encoder}\n"
        f"  2. Use a file: nnunet-ext configure ID --name CONFIGURATION --set {setting}=FILE\n"
        f"  3. Use random weights: nnunet-ext configure ID --name CONFIGURATION --set {setting}=none"
    )
