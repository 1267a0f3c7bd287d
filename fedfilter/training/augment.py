"""Augmentation of whole batches, on the device that holds them."""

import torch


def shift_and_flip(batch: torch.Tensor, shift: int, flip: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Move each N×H×W×3 image by up to `shift` pixels, repeating its edge, and mirror those in `flip`."""
    count, height, width, _ = batch.shape
    down, right = torch.randint(-shift, shift + 1, (2, count, 1), generator=generator, device=batch.device)
    rows = (torch.arange(height, device=batch.device) + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=batch.device) + right).clamp(0, width - 1)
    columns = torch.where(flip[:, None], width - 1 - columns, columns)
    return batch[torch.arange(count, device=batch.device)[:, None, None], rows[:, :, None], columns[:, None, :]]
