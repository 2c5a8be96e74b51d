import re

import numpy as np
import pytest

from tensorlite.training.listeners.notebook import MOST_POINTS, Trail

FIT = "import tensorlite as tl\ntl.fit('small.py', 'bars.npz', epochs=8, holdout=40, name='<b>x')"


def test_a_cell_shows_one_display_with_curves_and_then_a_table(bench):
    nbformat, nbclient = map(pytest.importorskip, ("nbformat", "nbclient"))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(FIT)])
    nbclient.NotebookClient(notebook, timeout=200).execute()
    progress, result = (output["data"]["text/html"] for output in notebook.cells[0].outputs)
    training, validation = (points.split() for points in re.findall('points="(.*?)"', progress))
    assert (len(training), len(validation)) == (24, 8) and 'value="1.000"' in progress
    assert "Epoch 8" in progress and "&lt;b&gt;x" in progress and "<b>" not in progress
    assert result.startswith("<table>") and "holdout" in result and "best.safetensors" in result


def test_a_trail_of_any_length_has_few_points_on_the_same_line():
    trail = Trail()
    for step in range(1, 5001):
        trail.add(step, np.nan if step == 7 else 3.0 * step)
    steps, values = trail.points.T
    assert MOST_POINTS / 2 <= len(steps) <= MOST_POINTS and steps[-1] > 4950
    np.testing.assert_allclose(values, 3 * steps)
