"""Reads far outside a tensor in a Triton kernel."""

import torch  # type: ignore[import-not-found]
import triton  # type: ignore[import-not-found]
import triton.language as tl  # type: ignore[import-not-found]


# Triton reads annotations as the arguments' types, so these have none.
@triton.jit
def wild_load(out, table, wild):  # type: ignore[no-untyped-def]
    lanes = tl.arange(0, 64)
    values = tl.load(table + wild + lanes)  # blame: triton
    tl.store(out + lanes, values)


memory = torch.zeros(64, device="cuda")
wild_load[(1,)](memory, memory, 1 << 36)
torch.cuda.synchronize()
