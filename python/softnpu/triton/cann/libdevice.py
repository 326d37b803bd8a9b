"""`triton.language.extra.cann.libdevice`: the vendor's functions of floats."""

import math
from typing import Any

import triton.language as tl
from triton.language import core

from softnpu.triton import language
from softnpu.triton.language import math_builtin, unwrap

from .extension import atan2, finitef, flip, isfinited  # noqa: F401

# The engine has these under the same names.
_IN_ENGINE = """
    acos acosh asin asinh atan atanh ceil copysign cos cosh cyl_bessel_i0 erf erfinv exp exp2 expm1
    floor gamma hypot lgamma log log10 log1p log2 rint round rsqrt sin sinh sqrt tan tanh trunc
"""
globals().update({name: math_builtin(name) for name in _IN_ENGINE.split()})

fast_expf = math_builtin("fast_expf", "exp")
nearbyint = math_builtin("nearbyint", "rint")
sqrt_rn = math_builtin("sqrt_rn", "sqrt")
div_rn = fast_dividef = language.div_rn
abs, fdiv, fma, umulhi = tl.abs, tl.fdiv, tl.fma, tl.umulhi

_float_pow, _logb = math_builtin("pow"), math_builtin("ilogb", "logb")


@core.builtin
def pow(arg0: Any, arg1: Any, _semantic: Any = None) -> Any:
    base, exponent = _semantic.binary_op_type_checking_impl(unwrap(arg0), unwrap(arg1))
    if not base.dtype.is_floating():
        raise NotImplementedError("softnpu does not implement libdevice.pow of integers")
    return _float_pow(base, exponent, _semantic=_semantic)


@core.builtin
def reciprocal(arg0: Any, _semantic: Any = None) -> Any:
    return _semantic.cast(_semantic.truediv(1.0, arg0), arg0.dtype)


@core.builtin
def relu(arg0: Any, _semantic: Any = None) -> Any:
    return _semantic.maximum(arg0, 0, tl.PropagateNan.ALL)


@core.builtin
def fmod(arg0: Any, arg1: Any, _semantic: Any = None) -> Any:
    return _semantic.mod(unwrap(arg0), unwrap(arg1))


@core.builtin
def isnan(arg0: Any, _semantic: Any = None) -> Any:
    return _semantic.not_equal(arg0, arg0)


@core.builtin
def isinf(arg0: Any, _semantic: Any = None) -> Any:
    return _semantic.equal(tl.abs(arg0, _semantic=_semantic), math.inf)


@core.builtin
def float_as_int(arg0: Any, _semantic: Any = None) -> Any:
    return _semantic.bitcast(arg0, core.get_int_dtype(arg0.dtype.primitive_bitwidth, signed=True))


@core.builtin
def signbit(arg0: Any, _semantic: Any = None) -> Any:
    return _semantic.less_than(float_as_int(arg0, _semantic=_semantic), 0)


@core.builtin
def ilogb(arg0: Any, _semantic: Any = None) -> Any:
    return _semantic.cast(_logb(arg0, _semantic=_semantic), arg0.dtype)


@core.builtin
def ldexp(arg0: Any, arg1: Any, _semantic: Any = None) -> Any:
    power = _semantic.cast(_semantic.to_tensor(arg1), tl.float32)
    scaled = _semantic.mul(arg0, _float_pow(2.0, power, _semantic=_semantic), False)
    return _semantic.cast(scaled, arg0.dtype)


@core.builtin
def nextafter(arg0: Any, arg1: Any, _semantic: Any = None) -> Any:
    """A float's bits count up with its magnitude, so its neighbours are one step of them away."""
    semantic = _semantic
    start, goal = semantic.binary_op_type_checking_impl(unwrap(arg0), unwrap(arg1))
    bits = float_as_int(start, _semantic=semantic)
    grows = semantic.equal(semantic.less_than(start, goal), semantic.greater_than(start, 0))
    stepped = semantic.where(grows, semantic.add(bits, 1, False), semantic.sub(bits, 1, False))
    sign_of_goal = semantic.and_(
        float_as_int(goal, _semantic=semantic), bits.dtype.get_int_min_value()
    )
    stepped = semantic.where(semantic.equal(start, 0), semantic.or_(sign_of_goal, 1), stepped)
    differ = semantic.or_(semantic.less_than(start, goal), semantic.greater_than(start, goal))
    # If they are equal this is the goal, and if either is NaN it is NaN.
    otherwise = semantic.where(semantic.equal(start, goal), goal, semantic.add(start, goal, False))
    return semantic.where(differ, semantic.bitcast(stepped, start.dtype), otherwise)
