"""The base class of upstream's tests."""

import contextlib
import os
import random
import unittest
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import expecttest
import torch

from torch_npu.testing._comparison import absolute_difference, relative_difference
from torch_npu.testing.common_utils import set_npu_device


def run_tests() -> None:
    unittest.main()


class TestCase(expecttest.TestCase):  # type: ignore[misc]
    precision = 1e-5
    exact_dtype = False
    maxDiff = None
    npu_device: str

    @classmethod
    def setUpClass(cls) -> None:
        cls.npu_device = set_npu_device()

    def setUp(self) -> None:
        seed = int(os.environ.get("SEED", "666"))
        torch.manual_seed(seed)
        random.seed(seed)

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """Passes unless too many elements differ both absolutely and relatively.

        The share that may differ equals the tolerance, so a large tensor can hold wrong values and
        pass. `torch.testing.assert_close` is stricter.
        """
        self._fail_on(relative_difference(x, y, prec, prec16, auto_trans_dtype), message)

    def assertEqual(
        self,
        x: Any,
        y: Any,
        prec: float | str | None = None,
        message: str = "",
        allow_inf: bool = False,
        exact_dtype: bool | None = None,
    ) -> None:
        """Numbers may differ by `prec`. A string in its place is the message, as in unittest."""
        tolerance = self.precision if prec is None or isinstance(prec, str) else prec
        message = prec if isinstance(prec, str) else message
        exact = self.exact_dtype if exact_dtype is None else exact_dtype
        self._fail_on(absolute_difference(x, y, tolerance, allow_inf, exact), message)

    def assertAlmostEqual(
        self,
        x: Any,
        y: Any,
        places: int | None = None,
        msg: str | None = None,
        delta: float | None = None,
        allow_inf: bool = False,
    ) -> None:
        self.assertEqual(x, y, 10**-places if places else delta, msg or "", allow_inf)

    def assertNotEqual(
        self, x: Any, y: Any, prec: float | str | None = None, message: str = ""
    ) -> None:
        tolerance = self.precision if prec is None or isinstance(prec, str) else prec
        message = prec if isinstance(prec, str) else message
        if absolute_difference(x, y, tolerance, allow_inf=True, exact_dtype=False) is None:
            self._fail_on(f"{x!r} == {y!r}", message)

    def assertTensorsSlowEqual(
        self, x: torch.Tensor, y: torch.Tensor, prec: float | None = None, message: str = ""
    ) -> None:
        self.assertEqual(x, y, prec, message, exact_dtype=True)

    def assertObjectIn(self, obj: object, iterable: Iterable[object]) -> None:
        self.assertTrue(any(obj is element for element in iterable), f"{obj!r} was not found")

    def assertNotWarn(self, call_fn: Callable[[], object], msg: str = "") -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            call_fn()
        self.assertFalse([str(warning.message) for warning in caught], msg)

    @contextlib.contextmanager
    def maybeWarnsRegex(self, category: type[Warning], regex: str = "") -> Iterator[None]:
        """The block may give such a warning, but no other."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.filterwarnings("ignore", regex, category)
            yield
        self.assertFalse([str(warning.message) for warning in caught], "Unexpected warnings")

    def genSparseTensor(
        self,
        size: Sequence[int],
        sparse_dim: int,
        nnz: int,
        is_uncoalesced: bool,
        device: str = "cpu",
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """A random sparse tensor, its indices and its values. If uncoalesced, indices repeat."""
        if nnz and not all(size[:sparse_dim]):
            raise RuntimeError(f"A tensor of size {size} has no room for {nnz} values.")
        indices = (torch.rand(sparse_dim, nnz) * torch.tensor(size[:sparse_dim])[:, None]).long()
        indices = indices.repeat(1, 2 if is_uncoalesced else 1)
        values = torch.randn(indices.size(1), *size[sparse_dim:])
        sparse = torch.sparse_coo_tensor(indices, values, list(size), check_invariants=True)
        sparse = (sparse if is_uncoalesced else sparse.coalesce()).to(device)
        return sparse, sparse._indices().clone(), sparse._values().clone()

    def safeCoalesce(self, t: torch.Tensor) -> torch.Tensor:
        """`t.coalesce()`, which is checked against sums that do not use it."""
        indices, places = t._indices().cpu().unique(dim=1, return_inverse=True)
        values = t._values().cpu()
        sums = values.new_zeros(indices.size(1), *values.shape[1:]).index_add_(0, places, values)
        coalesced = t.coalesce()
        self.assertTrue(coalesced.is_coalesced())
        self.assertEqual(coalesced._indices().cpu(), indices)
        self.assertEqual(coalesced._values().cpu(), sums)
        return coalesced

    def safeToDense(self, t: torch.Tensor) -> torch.Tensor:
        return self.safeCoalesce(t).to_dense()

    def _fail_on(self, difference: str | None, message: str | None) -> None:
        if difference is not None:
            self.fail(f"{difference}: {message}" if message else difference)
