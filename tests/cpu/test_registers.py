import pytest

from tensorlite.cpu.runtime.registers import vector_registers


@pytest.mark.parametrize(
    ("triple", "lanes", "expected"),
    [
        ("arm64-apple-darwin24.3.0", 4, 32),
        ("aarch64-unknown-linux-gnu", 4, 32),
        ("armv7l-unknown-linux-gnueabihf", 4, 16),
        ("x86_64-apple-darwin23.6.0", 8, 16),
        ("x86_64-pc-windows-msvc", 16, 32),
    ],
)
def test_a_target_has_its_architectures_registers_though_it_lists_no_features(triple, lanes, expected):
    assert vector_registers(triple, lanes) == expected
