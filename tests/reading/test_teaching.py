import json

import numpy as np
import pytest
from PIL import ImageDraw, ImageOps

import tensorlite as tl
from tensorlite.cli import main
from tensorlite.reading import read_image, teach
from tensorlite.reading.alignment import FoundLetter, pair, symbols_of
from tests.reading.pages import typeset

ALPHABET = tuple("abcdefghijklmnopqrstuvwxyz")


def page(text, size=60):
    return ImageOps.invert(typeset(text, size))


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page("hex mob\nduck").save("sheet.png")

    def run(*words):
        with pytest.raises(SystemExit) as exit:
            main(words)
        out, err = capsys.readouterr()
        return exit.value.code, out, " ".join(err.split())

    return run


@pytest.fixture(scope="module")
def lesson(tmp_path_factory):
    """In this hand an x is written as k, and there are two digits."""
    return teach(
        page("3 4 k a b\nk 4 3 e"), "3 4 x a b\nx 4 3 e", tmp_path_factory.mktemp("t") / "a.safetensors", steps=60
    )


def test_a_lesson_adds_classes_that_are_read_on_another_page(lesson):
    assert lesson.added == ("3", "4") and lesson.letters == 9 and lesson.right_before == 3
    assert read_image(page("b4 3a", 45), tl.load(lesson.state)).text == "b4 3a"


def test_a_taught_form_overrules_the_line_network_which_still_reads_case_and_signs(lesson, shipped):
    note = page("The bok, 58?", 45)
    assert read_image(note, shipped).text == "The bok, 58?"
    assert read_image(note, tl.load(lesson.state)).text == "The box, 58?"


@pytest.mark.slow
def test_taught_digits_and_new_signs_do_not_spoil_words(tmp_path):
    def with_star(text):
        picture = page(text + "    ")
        x = ImageOps.invert(picture).getbbox()[2] + 50
        ImageDraw.Draw(picture).line([(x, 62), (x + 16, 108), (x - 24, 80), (x + 24, 80), (x - 16, 108), (x, 62)], 0, 4)
        return picture

    teach(with_star("0 1 2 5 8 a b"), "01258ab★", state := tmp_path / "digits.safetensors", steps=80)
    assert read_image(with_star("you list 105"), tl.load(state)).text == "you list 105 ★"


def test_a_lesson_keeps_the_letters_that_its_sheet_lacks(lesson, shipped, drawn):
    images, labels = (each[~np.isin(drawn[1], [10, 23])] for each in drawn)
    before, after = (np.mean(each.logits(images).argmax(axis=1) == labels) for each in (shipped, tl.load(lesson.state)))
    assert after > before - 0.03 > 0.85


@pytest.mark.slow
def test_a_second_lesson_keeps_the_first_and_a_copy_of_the_file(lesson, tmp_path):
    (state := tmp_path / "mine.safetensors").write_bytes(first := lesson.state.read_bytes())
    second = teach(page("7 o 7 u"), "7o7u", state, state=state, steps=40)
    assert second.earlier.read_bytes() == first
    assert read_image(page("u7 43", 45), tl.load(state)).text == "u7 43"


@pytest.mark.slow
def test_the_same_lesson_gives_the_same_weights_on_any_threads(command, tmp_path):
    (tmp_path / "says.txt").write_bytes("\ufeffHEX mob,\r\nduck.\r\n".encode())
    ways = {"1": ["--text", "hexmobduck"], "2": ["--text-file", "says.txt"]}
    for threads, text in ways.items():
        flags = f"--to {threads}.safetensors --threads {threads} --steps 3 --json".split()
        assert json.loads(command("teach", "sheet.png", *text, *flags)[1])["letters"] == 10
    one, two = (tl.load(f"{threads}.safetensors").state.weights for threads in ways)
    assert all(np.array_equal(one[name], two[name]) for name in one)
    assert command("predict", "sheet.png", "--state", "1.safetensors", "-q")[1] == "hex mob\nduck\n"
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--text hexmowbduck", 'after "hexmo": the text has 1 ("w") and the photo has none'),
        ("--text hexmobdck", 'the text has none and the photo has 1 ("u")'),
        ("--text zzzzzzzzzz", "look at all like"),
        ("--text ...", "holds no letters"),
        ("--text a --text b", "1 photos and 2 texts"),
        ("--text-file absent.txt", "cannot read absent.txt"),
        ("", "--text or --text-file"),
        ("--text hexmobduck --to sheet.png", "end its name with .safetensors"),
        ("--text hexmobduck --to other.safetensors", "exists already"),
    ],
)
def test_a_lesson_that_cannot_be_right_is_refused_and_writes_nothing(command, tmp_path, flags, cause):
    (tmp_path / "other.safetensors").write_text("precious")
    code, _, err = command("teach", "sheet.png", "--to", "mine.safetensors", *flags.split())
    assert code == 2 and cause in err
    assert [each.read_text() for each in tmp_path.glob("*.safetensors")] == ["precious"]


def test_a_missing_letter_and_an_extra_one_do_not_shift_those_between():
    found = [
        FoundLetter(None, None, np.eye(26)[ALPHABET.index(name)], "p", 1, (at, 0, at + 1, 1), not at)
        for at, name in enumerate("abdefzgh")
    ]
    pairing = pair(found, symbols_of("abcdefgh", ALPHABET), ALPHABET)
    assert [(each.box[0], name) for each, name in pairing.pairs] == list(
        zip([0, 1, 2, 3, 4, 6, 7], "abdefgh", strict=True)
    )
    assert len(pairing.mismatches) == 2


def test_an_accent_is_one_symbol_however_it_was_typed():
    assert [each.name for each in symbols_of("A\u0308 ä\\nß", ALPHABET)] == ["ä", "ä", "ß"]


@pytest.mark.slow
def test_the_shipped_weights_can_be_named_as_the_start_of_a_run(command, shipped):
    flags = "--weights-only --data drawn --limit 52 --steps 1 --freeze blocks --defer-validation --holdout 26 --json"
    code, out, _ = command("train", "shipped", *flags.split())
    trained = tl.load(json.loads(out)["state"]).state.weights
    assert code == 0 and np.array_equal(trained["blocks.0.conv.weight"], shipped.state.weights["blocks.0.conv.weight"])
