"""Attention in float64, one sequence at a time, straight from the formula."""

import torch

# One rounding of a result near 1, with room for the float32 sums before it.
TOLERANCE = {torch.float16: 2e-3, torch.bfloat16: 1.6e-2, torch.float32: 2e-5}


def attention(query, key, value, scale, hidden=None, bias=None, sinks=None, kept=None):
    """For (heads, rows, depth) tensors. Gives the result and the log-sum-exp."""
    group = query.shape[0] // key.shape[0]
    key, value = (tensor.double().repeat_interleave(group, 0) for tensor in (key, value))
    scores = query.double() @ key.mT * scale
    if bias is not None:
        scores = scores + bias.double()
    if hidden is not None:
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.double()[:, None, None].expand(*scores.shape[:2], 1)], -1)
    blind = (scores == -torch.inf).all(-1, keepdim=True)
    weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)[..., : key.shape[1]]
    return (weights if kept is None else weights * kept) @ value, scores.logsumexp(-1)


def hidden_by_mode(mode, rows, keys, before=0, after=0):
    ahead = torch.arange(keys) - torch.arange(rows)[:, None]
    if mode not in (0, 2):
        ahead = ahead - (keys - rows)
    return (ahead > after) | (ahead < -before) if mode in (0, 4) else ahead > 0


def compressed_mask():
    return torch.ones(2048, 2048, dtype=torch.bool).triu(1).npu()


def to_layout(tensor, layout):
    """From (batch, head, row, depth)."""
    letters = layout.replace("H", "ND")
    tensor = tensor.permute(["BNSD".index(letter) for letter in letters]).contiguous()
    return tensor.flatten(-2) if "H" in layout else tensor


def paginate(sequences, block_size):
    """Scatters (heads, rows, depth) tensors over shuffled blocks of (block size, heads, depth).

    `sequences` holds a tuple of such tensors for each sequence. Unused slots hold NaN or -128.
    """
    width = max(-(-parts[0].shape[1] // block_size) for parts in sequences) + 1
    table = torch.randperm(len(sequences) * width).int().view(-1, width)
    caches = []
    for index, first in enumerate(sequences[0]):
        shape = (table.numel(), block_size, first.shape[0], first.shape[2])
        cache = torch.full(
            shape, torch.nan if first.is_floating_point() else -128, dtype=first.dtype
        )
        for row, parts in zip(table, sequences, strict=True):
            positions = torch.arange(parts[index].shape[1])
            cache[row[positions // block_size], positions % block_size] = parts[index].transpose(
                0, 1
            )
        caches.append(cache)
    return table, *caches


def assert_near(actual, expected, dtype=None):
    tolerance = TOLERANCE[dtype or actual.dtype]
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=tolerance, atol=tolerance)
