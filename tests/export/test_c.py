import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bangforbuck.engine.counts import count
from bangforbuck.engine.export.arena import Step, plan
from bangforbuck.engine.export.c_host import run_on_host
from bangforbuck.engine.export.c_source import to_c
from bangforbuck.engine.export.conversion import to_onnx
from bangforbuck.engine.export.quantising import quantise
from tests.export.models import (
    HEAD,
    NETWORKS,
    by_engine,
    by_onnxruntime,
    conv,
    random_model,
    spec_of,
)

STRICT_CC = ["cc", "-Wall", "-Wextra", "-Werror"]


@pytest.mark.parametrize("name", NETWORKS)
def test_c_has_the_engines_answers(name):
    model = random_model(NETWORKS[name])
    pixels, expected = by_engine(model, 8)
    run = run_on_host(STRICT_CC, to_c(to_onnx(model), model, Path("net.c")), pixels)
    np.testing.assert_allclose(run.probabilities, expected, rtol=2e-4, atol=1e-7)


@pytest.mark.parametrize("name", NETWORKS)
def test_int8_c_has_the_quantised_graphs_answers(name):
    model = random_model(NETWORKS[name])
    pixels, _ = by_engine(model, 32)
    proto = quantise(to_onnx(model), pixels, integer_operators=True)
    run = run_on_host(STRICT_CC, to_c(proto, model, Path("net.c")), pixels)
    errors = np.abs(run.probabilities - by_onnxruntime(proto, pixels)).max(1)
    assert np.median(errors) < 1e-5 and errors.max() < 0.03  # a tie may round the other way


@pytest.mark.parametrize("activation", ["relu", "silu", "prelu"])
def test_int8_needs_the_ram_that_the_tuner_counts(activation):
    block = conv(8, padding=1, norm="batch", activation=activation)
    layers = [block, {"type": "max_pool"}, block | {"filters": 48}, {"type": "global_pool"}, HEAD]
    model = random_model(spec_of(layers, height=16, width=16))
    pixels, _ = by_engine(model, 16)
    proto = quantise(to_onnx(model), pixels, integer_operators=True)
    c = to_c(proto, model, Path("net.c"))
    assert c.ram_bytes == count(model.graph).peak_activations
    found = run_on_host(STRICT_CC, c, pixels).probabilities
    assert np.median(np.abs(found - by_onnxruntime(proto, pixels)).max(1)) < 1e-5


def test_two_models_link_into_one_program_and_keep_their_labels(tmp_path):
    labels = ('a "quote" \\', "*/ ??/", "猫1", "%s\n#include <x>", "{{ name }}")
    model = replace(random_model(NETWORKS["centre crop"]), classes=labels)
    for path in (tmp_path / "8 bit-net.c", tmp_path / "Other.c"):
        c = to_c(to_onnx(model), model, path)
        path.write_text(c.source)
        path.with_suffix(".h").write_text(c.header)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "8 bit-net.h"\n#include "Other.h"\nint main(void) {\n'
        'for (int i = 0; i < OTHER_CLASSES; i++) printf("%s|", model_8_bit_net_labels[i]);\n'
        "return other_labels[0][0] != 'a'; }"
    )
    sources = sorted(tmp_path.glob("*.c"))
    subprocess.run([*STRICT_CC, "-std=c99", *sources, "-lm", "-o", tmp_path / "both"], check=True)
    assert subprocess.check_output(tmp_path / "both").decode() == "|".join(labels) + "|"


@given(st.data())
def test_the_arena_never_overwrites_what_is_still_needed(data):
    sizes = dict(enumerate(data.draw(st.lists(st.sampled_from([3, 8, 8, 20]), max_size=12))))
    steps = [
        Step(
            tuple(data.draw(st.lists(st.integers(-1, name - 1), max_size=2))),
            name,
            data.draw(st.booleans()),
        )
        for name in sizes
    ]
    offsets, total = plan(steps, sizes)
    memory = np.full(total, -1)
    places = {name: memory[offsets[name] : offsets[name] + sizes[name]] for name in sizes}
    for step in steps:
        if not step.in_place:
            places[step.writes][:] = step.writes
        for name in set(step.reads) - {-1}:
            assert places[name].tolist() == [name] * sizes[name]
            if np.shares_memory(places[name], places[step.writes]):
                assert offsets[name] == offsets[step.writes]
        places[step.writes][:] = step.writes
    assert all(offset % 4 == 0 for offset in offsets.values())
