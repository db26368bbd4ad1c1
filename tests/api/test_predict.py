import numpy as np
import pytest
import torch
from PIL import Image

import bangforbuck
from bangforbuck import UserError
from tests.data.fixtures import learnable_picture

FORMS = {
    "strings": lambda paths, _: [str(path) for path in paths],
    "a generator of PIL images": lambda paths, _: map(Image.open, paths),
    "a list of arrays": lambda _, stack: list(stack),
    "a stack": lambda _, stack: stack,
    "floats": lambda _, stack: stack / 255,
    "an array with channels first": lambda _, stack: stack.transpose(0, 3, 1, 2),
    "a tensor": lambda _, stack: torch.tensor(stack),
    "torchvision's batch": lambda _, stack: torch.tensor(stack).permute(0, 3, 1, 2) / 255,
    "torchvision's images": lambda _, stack: list(torch.tensor(stack).permute(0, 3, 1, 2)),
}


@pytest.mark.parametrize("kind", ["folder", "onnx"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_picture_gets_the_same_answer(trained, kind, form):
    paths = [trained.data / name / "0.png" for name in ("dog", "bird", "cat")]
    stack = np.stack([np.asarray(Image.open(path)) for path in paths])
    found = bangforbuck.load(getattr(trained, kind)).predict(FORMS[form](paths, stack))
    assert [each.label for each in found] == ["dog", "bird", "cat"]
    for one, other in zip(found, trained.model.predict(paths), strict=True):
        np.testing.assert_allclose(one.probabilities, other.probabilities, atol=1e-5)


def test_grey_pictures_alone_and_stacked(trained):
    grey = np.stack([learnable_picture(0, seed)[..., 0] for seed in range(5)])
    one_by_one = [trained.model.predict(each)[0].confidence for each in grey]
    for form in (grey, grey[..., None], torch.tensor(grey)[:, None]):
        found = [each.confidence for each in trained.model.predict(form)]
        assert found == pytest.approx(one_by_one, abs=1e-5)


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (np.zeros((3, 9, 9), np.uint8), "one colour picture or 3 grey"),
        (torch.linspace(-1, 1, 81).view(9, 9), "as if they were normalised"),
        (b"\x89PNG", "bytes is not a picture"),
        ([None], "NoneType is not a picture"),
    ],
)
def test_doubtful_input_is_refused(trained, images, cause):
    with pytest.raises(UserError, match=cause):
        trained.model.predict(images)


def test_probabilities_takes_only_pixels_at_the_models_size(trained):
    for pixels in (np.zeros((1, 16, 12, 3), np.uint8), np.zeros((1, 12, 16, 3))):
        with pytest.raises(UserError, match=r"uint8 arrays of \(12, 16, 3\)"):
            trained.model.probabilities(pixels)


def test_arrays_train_evaluate_and_quantise(trained, tmp_path):
    labels = np.arange(45) % 3
    images = np.stack([learnable_picture(label, seed) for seed, label in enumerate(labels)])
    model = bangforbuck.train(trained.spec, (images, labels), out=tmp_path / "run", progress=False)
    assert model.evaluate((images, labels)).score == model.result.test
    found = model.export(tmp_path / "a.onnx", int8=True, data=(images, labels))
    assert found.before == model.result.test
    assert bangforbuck.load(found.path).evaluate((images, labels)).score == found.after


def test_to_torch_gives_the_same_probabilities(trained):
    model = trained.model
    pixels = np.stack([learnable_picture(1, seed, model.size) for seed in range(4)])
    logits = model.to_torch()(model.normalise(pixels))
    np.testing.assert_allclose(logits.softmax(1).detach(), model.probabilities(pixels), atol=1e-5)
