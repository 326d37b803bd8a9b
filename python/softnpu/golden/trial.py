"""Runs one case's golden, and judges each pathway against it."""

import functools
from typing import Any

import numpy as np

from softnpu.arrays import Array, is_inexact
from softnpu.golden import aclnn
from softnpu.golden.cases import Case, with_gaps
from softnpu.golden.errors import SpecError, describe
from softnpu.golden.operators import Operator
from softnpu.golden.pathways import Pathway
from softnpu.golden.result import Result
from softnpu.golden.spec import Spec, as_outputs
from torch_npu.npu.utils import short_soc_name


class Trial:
    def __init__(self, spec: Spec, operator: Operator, case: Case, seed: int) -> None:
        self.spec, self.operator, self.case, self.seed = spec, operator, case, seed
        standard = spec.standard(case.dtypes[0])
        assert standard is not None
        self.standard = standard
        self.is_cross_check = standard.name == "cross_check"
        self.output_dtype = operator.output_dtype(case.dtypes[0], case.attributes)

    @np.errstate(all="ignore")
    def run(self, name: str, pathway: Pathway) -> Result:
        result = Result(
            self.spec.op,
            name,
            self.case.dtypes[0],
            self.case.name,
            "passed",
            str(self.spec.path),
            standard=str(self.standard),
        )
        try:
            self._judge(pathway, result)
        except SpecError as error:
            result.status, result.message = "error", f"{self.spec.path}: {error}"
        return result

    def _judge(self, pathway: Pathway, result: Result) -> None:
        goldens = self._goldens
        try:
            outputs = pathway(self._fresh_inputs(), self.case.attributes)
        except aclnn.Missing as error:
            result.status, result.message = "absent", str(error)
            return
        except (Exception, SystemExit) as error:
            refused = isinstance(goldens, ValueError)
            result.status = "passed" if refused else "error"
            result.message = (
                f"{'refused, as by the golden' if refused else 'the operator raised'}: "
                f"{describe(error)}"
            )
            return
        if isinstance(goldens, ValueError):
            result.message = (
                f"the golden refuses these inputs ({goldens}), but the operator took them"
            )
        elif len(outputs) != len(goldens):
            result.message = f"got {len(outputs)} outputs, but the golden has {len(goldens)}"
        else:
            for position, (actual, golden) in enumerate(zip(outputs, goldens, strict=True)):
                dtype = (
                    self.output_dtype
                    if self.is_cross_check and is_inexact(golden.dtype)
                    else golden.dtype.name
                )
                if (actual.shape, actual.dtype.name) != (golden.shape, dtype):
                    result.message = (
                        f"output {position} is {actual.dtype} {list(actual.shape)}, but should be "
                        f"{dtype} {list(golden.shape)}"
                    )
                    break
                result.miss = self.standard.judge(
                    actual, golden, self._third_party[position] if self.is_cross_check else None
                )
                if result.miss:
                    result.message = f"output {position}, {self.standard}: {result.miss}"
                    break
        result.status = "failed" if result.message else "passed"

    @functools.cached_property
    def _inputs(self) -> list[Array]:
        return list(self.operator.arrange(*self.case.inputs(self.seed)))

    def _fresh_inputs(self) -> list[Array]:
        """Returns copies, because a user's golden or kernel may modify its inputs."""
        return [with_gaps(array) if self.case.strided else array.copy() for array in self._inputs]

    @functools.cached_property
    def _goldens(self) -> list[Array] | ValueError:
        """The golden's outputs, or the ValueError with which it refuses the inputs."""
        inputs, dtype = self._fresh_inputs(), self.output_dtype
        try:
            if self.is_cross_check:
                # The golden may refuse mixed dtypes, which it cannot see once all are float64.
                if len(set(self.case.dtypes)) > 1:
                    self.spec.golden(*self._fresh_inputs(), **self._keywords(inputs, dtype))
                inputs = [x.astype(np.float64) if is_inexact(x.dtype) else x for x in inputs]
                dtype = "float64" if is_inexact(np.dtype(dtype)) else dtype
            returned = self.spec.golden(*inputs, **self._keywords(inputs, dtype))
        except ValueError as refusal:
            return refusal
        except (Exception, SystemExit) as error:
            raise SpecError(f"the golden raised {describe(error)}") from None
        if self.spec.standards is not None and not isinstance(returned, list | tuple):
            raise SpecError(
                f"the golden must return a list of outputs, not {type(returned).__name__}"
            )
        goldens = as_outputs(returned)
        if not goldens or (self.operator.kernel and len(goldens) != 1):
            raise SpecError(f"the golden returned {len(goldens)} outputs, but {self.spec.op} has 1")
        if any(golden.dtype.kind in "OUS" for golden in goldens):
            raise SpecError("the golden returned something that is not an array of numbers")
        return goldens

    def _keywords(self, inputs: list[Array], output_dtype: str) -> dict[str, Any]:
        plain = ["ND"] * len(inputs)
        return {
            "input_dtypes": [array.dtype.name for array in inputs],
            "input_formats": plain,
            "input_ori_formats": plain,
            "input_ori_shapes": list(self.case.shapes),
            "output_dtypes": [output_dtype],
            "output_formats": ["ND"],
            "output_ori_formats": ["ND"],
            "output_ori_shapes": [self.operator.output_shape(*self.case.shapes)],
            "short_soc_version": short_soc_name(),
            **self.case.attributes,
        }

    @functools.cached_property
    def _third_party(self) -> list[Array]:
        assert self.spec.third_party is not None and isinstance(self._goldens, list)
        try:
            outputs = self.spec.third_party(*self._fresh_inputs(), **self.case.attributes)
        except Exception as error:
            raise SpecError(f"the third party raised {describe(error)}") from None
        theirs, expected = (
            [array.shape for array in arrays] for arrays in (outputs, self._goldens)
        )
        if theirs != expected:
            raise SpecError(
                f"the spec disagrees with itself: the third party gives the shapes {theirs}, "
                f"and the golden {expected}"
            )
        return outputs
