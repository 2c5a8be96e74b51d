import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tensorlite.cli import main
from tests.reading.pages import typeset


@pytest.fixture
def predict(capsys, tmp_path, monkeypatch):
    """Runs the command in a folder that holds page.png and blank.png; returns its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    ImageOps.invert(typeset("THE WAX\nMUSK")).save("page.png")
    Image.new("RGB", (300, 200), "ivory").save("blank.png")

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(["predict", *arguments])
        return exit.value.code, *capsys.readouterr()

    return run


def test_the_text_comes_first_and_then_a_row_for_each_letter(predict):
    code, out, _ = predict("page.png")
    assert code == 0
    assert out.startswith("THE WAX\nMUSK\n\nline")
    assert [row.count("%") for row in out.splitlines()[4:]] == [3] * 10
    assert predict("page.png", "--quiet")[1] == "THE WAX\nMUSK\n"


def test_json_gives_each_letters_box_and_three_guesses(predict):
    (result,) = json.loads(predict("page.png", "--json")[1])
    assert (result["file"], result["text"]) == ("page.png", "THE WAX\nMUSK")
    assert [letter["line"] for letter in result["letters"]] == [1] * 6 + [2] * 4
    unboxed = Image.open("page.png")
    for letter in result["letters"]:
        chances = [guess["probability"] for guess in letter["guesses"]]
        assert len(chances) == 3 and chances == sorted(chances, reverse=True) and sum(chances) <= 1.0001
        assert letter["letter"] == letter["guesses"][0]["letter"]
        assert letter["unsure"] == (chances[0] < 0.8)
        unboxed.paste(255, letter["box"])
    assert np.min(unboxed) > 127


def test_a_stroke_that_could_be_i_or_l_is_marked_unsure(predict):
    ImageOps.expand(Image.new("L", (11, 90)), 60, 255).save("stroke.png")
    assert predict("stroke.png")[1].endswith("unsure\n")


def test_alphabet_limits_what_is_read(predict):
    assert predict("page.png", "-q", "--alphabet", "lowercase")[1] == "the wax\nmusk\n"
    code, _, err = predict("page.png", "--alphabet", "z-a")
    assert code == 2 and "backwards" in err


def test_a_blank_page_gives_empty_text_and_a_notice(predict):
    code, out, err = predict("blank.png", "--json")
    assert (code, json.loads(out)) == (0, [{"file": "blank.png", "text": "", "letters": []}])
    assert "no letters in blank.png" in err


def claiming(side, png):
    """The PNG file, with a header that gives it `side` × `side` pixels."""
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (None, "no such file"),
        (lambda png: b"", "not a picture"),
        (lambda png: b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a picture"),
        (lambda png: png[: len(png) // 2], "damaged"),
        (lambda png: claiming(12_000, png), "megapixels"),
        (lambda png: claiming(90_000, png), "megapixels"),
    ],
)
def test_a_bad_file_gets_an_error_and_the_others_are_still_read(predict, tmp_path, spoil, cause):
    if spoil:
        (tmp_path / "[bad].png").write_bytes(spoil((tmp_path / "page.png").read_bytes()))
    code, out, err = predict("[bad].png", "page.png", "--json")
    bad, good = json.loads(out)
    assert code == 2
    assert "[bad].png" in err and cause in err and cause in bad["error"]
    assert good["text"] == "THE WAX\nMUSK"


def test_annotate_draws_boxes_on_the_page_and_the_networks_view_below(predict):
    assert predict("page.png", "blank.png", "--annotate", "out/seen.png")[0] == 0
    page, seen = Image.open("page.png"), np.asarray(Image.open("out/seen-1.png"), int)
    height = round(page.height * seen.shape[1] / page.width)
    assert (np.ptp(seen[:height], axis=2) > 80).sum() > 2000  # colour, on a page that had none
    assert (seen[height:].max(axis=2) == 0).sum() > 10 * 56 * 56 / 3  # ten tiles, largely black
    assert np.ptp(np.asarray(Image.open("out/seen-2.png"))[..., 0]) == 0


@pytest.mark.parametrize(("target", "cause"), [("./page.png", "an input of this command"), ("seen.pdf", ".png")])
def test_annotate_refuses_a_name_that_would_do_harm(predict, tmp_path, target, cause):
    before = (tmp_path / "page.png").read_bytes()
    code, _, err = predict("page.png", "--annotate", target)
    assert code == 2 and cause in err
    assert (tmp_path / "page.png").read_bytes() == before
