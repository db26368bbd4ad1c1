"""Images that are given from Python."""

import numpy as np
import pytest
from PIL import Image

from bangforbuck.engine.data.loading import dataset_from_arrays, load_for_scoring
from bangforbuck.engine.data.pictures import read_picture
from bangforbuck.engine.errors import UserError
from tests.data.fixtures import picture

LABELS = [0, 1] * 10


@pytest.mark.parametrize("mode", ["P", "CMYK", "RGB"])
def test_pil_images_are_read_for_training_as_for_predicting(mode):
    images = [picture(seed).convert(mode) for seed in range(len(LABELS))]
    sideways = Image.Exif()
    sideways[0x0112] = 6
    images[0].info["exif"] = sideways.tobytes()
    expected = [read_picture(image, (16, 16), 3) for image in images]
    np.testing.assert_array_equal(dataset_from_arrays(images, LABELS, (16, 16)).pixels, expected)


def test_one_deeper_picture_does_not_darken_all_the_rest():
    images = np.random.default_rng(0).integers(4096, size=(len(LABELS), 8, 8), dtype=np.uint16)
    assert dataset_from_arrays(images, LABELS, (8, 8)).pixels.max() == 255
    images[7] *= 16
    with pytest.raises(UserError, match=r"^7 reaches 6\d,\d+, .* one bit depth"):
        dataset_from_arrays(images, LABELS, (8, 8))


def test_a_list_is_not_taken_for_a_path():
    with pytest.raises(UserError, match=r"a tuple \(images, labels\)"):
        load_for_scoring([np.zeros((20, 8, 8), np.uint8), LABELS], (8, 8), 1)
