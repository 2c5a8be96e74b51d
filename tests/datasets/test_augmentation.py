import numpy as np
import pytest

from tensorlite.datasets import Augmentation, prepare
from tensorlite.errors import ShapeError, UsageError

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (20, 3, 11, 14), np.uint8)
STILL = "rotate=0,shear=0,zoom=0,stretch=0,shift=0"


def distorted(image, distortions, count=300):
    """Many distortions of one grey image, with their background back at 0 and their brightest pixel at 1."""
    out = prepare(image[None, None], np.zeros(count, int), augmentation=Augmentation(distortions))[:, 0]
    out -= out.min(axis=(1, 2), keepdims=True)
    return out / out.max(axis=(1, 2), keepdims=True)


def box(top, bottom, left, right):
    image = np.zeros((28, 28), np.uint8)
    image[top:bottom, left:right] = 255
    return image


def centres(images):
    return np.einsum("nyx,ayx->na", images, np.indices(images.shape[1:])) / images.sum(axis=(1, 2))[:, None]


def test_each_image_is_normalised_by_itself():
    chosen = IMAGES[[7, 2, 7]].astype(float)
    centred = chosen - chosen.mean(axis=(1, 2, 3), keepdims=True)
    expected = centred / centred.std(axis=(1, 2, 3), keepdims=True) * 0.25 + 0.172575
    np.testing.assert_allclose(prepare(IMAGES, [7, 2, 7]), expected, atol=1e-6)
    np.testing.assert_array_equal(prepare(IMAGES[::2, :, ::-1]), prepare(IMAGES)[::2, :, ::-1])


def test_a_blank_image_stays_finite():
    np.testing.assert_allclose(prepare(np.full((1, 1, 5, 5), 9, np.uint8)), 0.172575)


@pytest.mark.parametrize(("images", "rows"), [(IMAGES, [20]), (IMAGES, [-1]), (IMAGES[0], [0]), (IMAGES / 2, [0])])
def test_bad_rows_and_arrays_never_reach_the_kernel(images, rows):
    with pytest.raises(ShapeError):
        prepare(images, rows)


def test_mutation_shifts_by_up_to_two_pixels_and_flips_five():
    plain = np.pad(prepare(IMAGES[:1])[0], ((0, 0), (2, 2), (2, 2)))
    shifted = np.array([plain[:, y : y + 11, x : x + 14] for y in range(5) for x in range(5)])
    shifts, flips = set(), []
    for image in prepare(IMAGES, np.zeros(400, int), augmentation=Augmentation(mutate=True), key=5):
        shift = (shifted != image).sum(axis=(1, 2, 3)).argmin()
        changed = ~np.isclose(shifted[shift], image, atol=1e-6)
        np.testing.assert_allclose(image[changed], 1 - shifted[shift][changed], atol=1e-6)
        shifts.add(shift)
        flips.append(changed.any(axis=0).sum())
    assert len(shifts) == 25 and max(flips) == 5 and np.mean(flips) > 4.7


def test_randomness_depends_on_the_key_and_the_position_alone():
    def batch(start, stop, key=1):
        everything = Augmentation("affine+elastic+stroke", mutate=True)
        return prepare(IMAGES, np.arange(start, stop), augmentation=everything, key=key, first_row=start)

    np.testing.assert_array_equal(batch(0, 20), np.concatenate([batch(0, 7), batch(7, 20)]))
    assert (batch(0, 20) != batch(0, 20, key=2)).any(axis=(1, 2, 3)).all()


def test_a_distortion_of_nothing_changes_nothing():
    np.testing.assert_array_equal(prepare(IMAGES, augmentation=Augmentation(f"affine:{STILL}")), prepare(IMAGES))


def test_shifts_and_turns_fill_their_range():
    moves = centres(distorted(box(12, 16, 12, 16), f"affine:{STILL},shift=3")) - 13.5
    np.testing.assert_allclose([moves.min(axis=0), moves.max(axis=0)], [[-3, -3], [3, 3]], atol=0.15)
    down, across = (centres(distorted(box(12, 16, 21, 25), f"affine:{STILL},rotate=30")) - 13.5).T
    angles = np.degrees(np.arctan2(down, across))
    np.testing.assert_allclose([angles.min(), angles.max()], [-30, 30], atol=1.5)
    np.testing.assert_allclose(np.hypot(down, across), 9, atol=0.15)


def test_zoom_changes_the_area_and_shear_and_stretch_keep_it():
    areas = distorted(box(9, 19, 9, 19), f"affine:{STILL},zoom=0.2").sum(axis=(1, 2))
    np.testing.assert_allclose([areas.min(), areas.max()], [64, 144], rtol=0.06)
    slanted = distorted(box(9, 19, 9, 19), f"affine:{STILL},shear=0.4,stretch=0.2")
    np.testing.assert_allclose(slanted.sum(axis=(1, 2)), 100, rtol=0.08)
    assert slanted.std(axis=0).max() > 0.3


def test_elastic_bends_a_line_smoothly_within_its_reach():
    lines = distorted(box(0, 28, 13, 15), "elastic:reach=2")[:, 3:-3]
    offsets = lines @ np.arange(28) / lines.sum(axis=2) - 13.5
    assert 1 < np.abs(offsets).max() <= 2.05 and np.abs(np.diff(offsets)).max() < 0.6
    assert np.abs(offsets[:, 0] + offsets[:, -1] - 2 * offsets[:, 11]).mean() > 0.5


def test_strokes_get_thinner_and_thicker():
    widths = distorted(box(0, 28, 12, 16), "stroke:thin=0.5,thicken=1")[:, 14].sum(axis=1)
    np.testing.assert_allclose([widths.min(), widths.max()], [3, 6], atol=0.1)


@pytest.mark.parametrize(
    "text", ["blur", "affine:spin=1", "affine:zoom=1", "elastic:reach=-1", "stroke:thin=2", "affine+"]
)
def test_a_bad_augmentation_is_refused_at_once(text):
    with pytest.raises(UsageError):
        Augmentation(text)


def test_flip_mirrors_exactly_and_as_often_as_asked():
    plain, rows = prepare(IMAGES[:1])[0], np.zeros(400, int)
    out = prepare(IMAGES, rows, augmentation=Augmentation("flip:vertical=0.2"))
    ways = plain, plain[:, :, ::-1], plain[:, ::-1], plain[:, ::-1, ::-1]
    shares = [np.mean([np.array_equal(image, way) for image in out]) for way in ways]
    assert sum(shares) == pytest.approx(1) and shares == pytest.approx([0.4, 0.4, 0.1, 0.1], abs=0.07)


def test_crop_gives_every_window_of_the_padded_image_and_nothing_else():
    padded = np.pad(IMAGES[0], ((0, 0), (2, 2), (2, 2)))
    windows = np.stack([padded[:, y : y + 11, x : x + 14] for y in range(5) for x in range(5)])
    out = prepare(IMAGES, np.zeros(400, int), augmentation=Augmentation("crop"))
    assert {image.tobytes() for image in out} == {window.tobytes() for window in prepare(windows)}
