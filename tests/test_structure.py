"""What keeps the source readable, and what keeps an addition to one file."""

import graphlib
import subprocess
import sys

import grimp

import tensorlite as tl


def test_no_modules_import_each_other():
    graph = grimp.build_graph("tensorlite", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # or else a CycleError names them
    assert order.index("tensorlite.autograd.engine") < order.index("tensorlite.autograd.ops.arithmetic")


def test_a_small_script_needs_no_numba():
    script = "import sys, tensorlite as tl; x = tl.nn.Linear(2, 2); x(tl.ones(2)).sum().backward(); "
    script += "tl.optim.Adam(x.parameters()).step(); print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_only_public_names_reach_tl():
    assert not {"np", "Operand", "Elementwise", "method", "identity", "put"} & set(dir(tl))
