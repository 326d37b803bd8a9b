"""Random tile programs against NumPy.

They mix regular offsets, which the engine keeps in a short form, with loaded data and with numbers
that wrap, so that every change of form is crossed. Integers make the comparison exact.
"""

import random
import runpy

import numpy as np
import pytest
import torch

SIZE = 97
# Each is written once for Triton and once for NumPy. {a}, {b} and {c} are tiles of M by N.
STEPS = [
    ("{a} + {b}",) * 2,
    ("{a} - {b}",) * 2,
    ("{a} * {b}",) * 2,
    ("{a} * {k}",) * 2,
    ("{a} + {k}",) * 2,
    ("{a} ^ ({b} >> 3)",) * 2,
    ("{a} % 23", "np.fmod({a}, 23)"),
    ("{a} // 5", "({a} - np.fmod({a}, 5)) // 5"),
    ("tl.maximum({a}, {b})", "np.maximum({a}, {b})"),
    ("tl.where({a} < {b}, {c}, {a})", "np.where({a} < {b}, {c}, {a})"),
    (
        "tl.where(({a} <= {k}) | ({b} > 9), {c}, {b})",
        "np.where(({a} <= {k}) | ({b} > 9), {c}, {b})",
    ),
    ("{a}.to(tl.int8).to(tl.int32)", "{a}.astype(np.int8).astype(np.int32)"),
    (
        "({a}.to(tl.uint32).to(tl.int64) >> 7).to(tl.int32)",
        "({a}.astype(np.uint32) >> 7).astype(np.int32)",
    ),
    (
        "({a}.to(tl.int64) * {k} >> 20).to(tl.int32)",
        "({a}.astype(np.int64) * {k} >> 20).astype(np.int32)",
    ),
    ("tl.trans({a}).reshape(M, N)", "{a}.T.reshape(M, N)"),
    ("{b} + tl.sum({a}, 1)[:, None]", "{b} + {a}.sum(1, dtype=np.int32)[:, None]"),
    ("{b} - tl.min({a}, 0)", "{b} - {a}.min(0)"),
    ("tl.cumsum({a}, 1)", "{a}.cumsum(1, dtype=np.int32)"),
    (
        "tl.load(data + {a}, ({a} >= 0) & ({a} < SIZE), {b})",
        "np.where(({a} >= 0) & ({a} < SIZE), data[{a} % SIZE], {b})",
    ),
]
NUMBERS = [0, 1, -1, 2, 3, 7, -40, 96, 2**30, -(2**31) + 1]


def program(seed):
    """The lines that compute v4 and on from v0 to v3, for Triton and for NumPy."""
    draw, lines = random.Random(seed), ([], [])
    for count in range(4, 14):
        names = {name: f"v{draw.randrange(count)}" for name in "abc"} | {"k": draw.choice(NUMBERS)}
        step, loops = draw.choice(STEPS), draw.random() < 0.25
        for side, text in zip(lines, step, strict=True):
            side.append(f"v{count} = {text.format(**names)}")
            if loops:
                side.append(
                    f"for _ in range(pid): v{count} = {text.format(**names | {'a': f'v{count}'})}"
                )
    return lines


KERNEL = """
import triton, triton.language as tl
@triton.jit
def kernel(data, out, M: tl.constexpr, N: tl.constexpr, SIZE: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)[:, None] * N + tl.arange(0, N)
    v1 = tl.arange(2, 2 + M)[:, None].broadcast_to(M, N)
    v2 = tl.full((M, N), pid, tl.int32)
    v3 = tl.load(data + v0)
"""


@pytest.mark.parametrize(
    "seed", [*range(60), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(60, 1500))]
)
def test_a_random_program(seed, tmp_path):
    generator = np.random.default_rng(seed)
    rows, columns = (int(size) for size in generator.integers(1, 10, 2))
    data = generator.integers(-20, 120, SIZE, dtype=np.int32)
    ours, theirs = program(seed)
    ours += [f"tl.store(out + (pid * 10 + {at}) * M * N + v0, v{at + 4})" for at in range(10)]
    (tmp_path / "kernel.py").write_text(KERNEL + "".join(f"    {line}\n" for line in ours))
    out = torch.empty(3, 10, rows, columns, dtype=torch.int32, device="npu")
    kernel = runpy.run_path(tmp_path / "kernel.py")["kernel"]
    kernel[(3,)](torch.from_numpy(data).npu(), out, rows, columns, SIZE)

    for pid, actual in enumerate(out.cpu().numpy()):
        v0 = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
        scope = {"np": np, "M": rows, "N": columns, "SIZE": SIZE, "pid": pid, "data": data}
        scope |= {"v0": v0, "v1": v0 // columns + 2, "v2": np.full_like(v0, pid), "v3": data[v0]}
        exec("\n".join(theirs), scope)
        np.testing.assert_array_equal(actual, [scope[f"v{at + 4}"] for at in range(10)], str(ours))
