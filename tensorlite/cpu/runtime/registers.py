"""How many vector registers a target has."""


def vector_registers(triple: str, lanes: int) -> int:
    """32 with AVX-512 and on 64-bit Arm, which is told by its triple: LLVM lists no features on Apple Silicon."""
    return 32 if lanes == 16 or triple.startswith(("aarch64", "arm64")) else 16
