"""The `npu` backend of stock Triton, which finds `compiler` and `driver` by an entry point.

Triton's own front end checks and types a kernel. `builder` records what it emits, `lowering`
flattens that, and the engine in csrc/triton runs it. Every `import triton` loads the two entry
modules, so they import little and must work beside any version of Triton.
"""
