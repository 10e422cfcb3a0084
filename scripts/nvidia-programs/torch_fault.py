"""Indexes past a tensor's end, which fails an assertion in one of PyTorch's kernels."""

import torch  # type: ignore[import-not-found]

table = torch.zeros(64, device="cuda")
print(table[torch.tensor([1, 1000], device="cuda")])
