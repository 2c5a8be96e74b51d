"""Kernels that are generated: loops, written as LLVM IR on vectors of 16 logical lanes."""
