"""Kernels that are generated: a loop becomes LLVM IR, machine code, and a row in a table of calls."""
