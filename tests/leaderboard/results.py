"""Model folders with made-up results."""

from bangforbuck.engine.metrics import wilson_interval
from bangforbuck.engine.result import DataRecord, Machine, Result, Score, Training, write_result


def write_run(
    folder,
    correct=900,
    parameters=1000,
    *,
    total=1000,
    macs=1_000_000,
    trainable=None,
    data="pets",
    images=None,
    drawn=(),
    majority=0.1,
    recipe=None,
    seed=0,
    departures=(),
    trained_here=True,
):
    accuracy = correct / total
    score = Score(
        accuracy=accuracy, correct=correct, total=total, interval=wilson_interval(correct, total),
        balanced_accuracy=accuracy / 2, worst_recall=0, majority_share=majority, loss=1 - accuracy,
    )  # fmt: skip
    training = Training(
        seed=seed, steps=10, epochs=1, kept_step=10, loss=1, seconds=1, history=[],
        recipe=recipe or ascii(folder.name), departures=list(departures),
    )  # fmt: skip
    record = DataRecord(
        name=data, fingerprint=ascii(data), test_fingerprint=images or ascii(data), classes=10,
        splits={"test": total}, drawn=drawn, imbalanced=majority > 0.5,
    )  # fmt: skip
    machine = Machine(
        backend="torch", device="cpu", precision="fp32", hardware="a CPU", threads=1, versions={}
    )
    result = Result(
        name="model", command="engine train", date="2000-01-01", data=record, test=score,
        parameters=parameters, trainable=trainable or parameters, macs=macs, bytes=4 * parameters,
        latency_ms=0.5 if trained_here else None, machine=machine,
        training=training if trained_here else None,
    )  # fmt: skip
    folder.mkdir(parents=True, exist_ok=True)
    write_result(folder, result)
    return folder
