"""The examples and the code in the library's manual are run."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn

ROOT = Path(__file__).parents[2]


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_the_curve_is_recovered():
    script = example("fit_curve")
    assert {name: value.item() for name, value in script["main"]().items()} == pytest.approx(script["TRUTH"], abs=0.05)


def test_the_residual_network_tells_the_stripes_apart():
    assert example("residual_network")["main"]() > 0.9


def test_the_gru_continues_its_text():
    script = example("character_gru")
    assert script["main"]() == script["TEXT"]


def test_the_gpt_continues_its_text():
    script = example("small_gpt")
    assert script["main"]() == script["TEXT"]


def test_the_vae_halves_the_cost_of_independent_pixels():
    assert example("vae")["main"]()[0] < 16.2 / 2


def test_the_custom_ops_gradient_template_gives_the_known_answer():
    gradient = example("custom_op")["main"]()
    np.testing.assert_allclose(gradient(2 * np.eye(3), np.ones((3, 2))), np.full((3, 3), -0.5))


@pytest.mark.parametrize("page", ["api", "pytorch"])
def test_a_pages_code_runs_and_prints_what_it_shows(page, capsys):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    tl.manual_seed(0)
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    assert re.search(r"^(assert |print\()", code, re.MULTILINE), "the page's code checks nothing"
    exec(code, {})
    shown = re.findall(r"```python\n[^`]*?^print\(.*\n```\n\n```text\n([^`]*)```", text, re.MULTILINE)
    assert capsys.readouterr().out == "".join(shown)


def test_the_reference_has_every_public_name():
    text = "".join((ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8") for page in ("api", "pytorch"))
    names = [
        *tl.__all__,
        *(
            name
            for module in (nn, nn.functional)
            for name, x in vars(module).items()
            if callable(x) and name not in ("lacking_in", "__getattr__")
        ),
    ]
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name}[`(]", text)] == []


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"), *ROOT.glob("models/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in anchors, (page.name, file, anchor)
