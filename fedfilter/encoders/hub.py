"""Downloads from the Hugging Face Hub."""

LONGEST_WAIT = 24 * 3600  # seconds


def limit_waiting() -> None:
    """Call before any download. Some proxies ask for an `HF_HUB_ETAG_TIMEOUT` of years, which overflows."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT)


def published_weights(name: str) -> str:
    """The local copy of a timm model's file."""
    from huggingface_hub import hf_hub_download

    limit_waiting()
    return hf_hub_download(f"timm/{name}", "model.safetensors")
